"""
The Python runtime.

Uvicorn serves every request, on one event loop. `routing` passes a request to its function, and `functions` turns each
kind of entry point into an ASGI app:

- An ASGI app runs on the event loop.
- A WSGI app runs on a thread (`wsgi`).
- A plain or async function is the view of a Flask app (`flask_function`), as in Fission's python-env.

The loop starts on a second thread, because the main thread loads the code and runs plain functions (`threads`).
Importing these modules starts no thread and no loop, so a process can fork after it has imported them.
"""
