import os
from pathlib import Path

from flask import request

# A function's Secrets are files: /secrets/<namespace>/<secret>/<key>.
SECRETS = Path(os.environ.get("SECRETS_DIR", "/secrets"))


def main():
    team = request.headers["X-Fission-Function-Namespace"]
    file = SECRETS / team / "db" / "user"
    user = file.read_text() if file.exists() else "unknown"
    return f"Hello from {team}, in Python. The database user is {user}.\n"
