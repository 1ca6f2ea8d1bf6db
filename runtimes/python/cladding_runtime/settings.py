"""Reads the runtime's environment variables."""

import os
from pathlib import Path

HOST = os.environ.get("RUNTIME_HOST", "0.0.0.0")
PORT = int(os.environ.get("RUNTIME_PORT", "8888"))
USERFUNC_DIR = Path(os.environ.get("USERFUNC_DIR", "/userfunc"))
ONE_THREAD = os.environ.get("RUNTIME_THREADS") == "1"
# This is the setting that enables `main(ws, clients)` in Fission's python-env.
SOCKET_FUNCTIONS = os.environ.get("WSGI_FRAMEWORK", "").upper() == "GEVENT"
# False if this program runs in place of Fission's image. It must then accept only what that image accepts.
IS_BUILT_IN = bool(os.environ.get("CLADDING_RUNTIME"))
# It is set in a packed pod, where the first process only forks the workers.
WORKERS_VARIABLE = "CLADDING_WORKERS"
