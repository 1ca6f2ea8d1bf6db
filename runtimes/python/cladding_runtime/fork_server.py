"""
Forks the workers of a packed pod, which then share the modules that this process has imported.

The supervisor writes one byte to standard input for each worker. This process writes a line of JSON to the file
descriptor 3 when a worker has started, and another when it has exited.
"""

import contextlib
import gc
import json
import os
import select
import signal
import socket

from .settings import HOST, WORKERS_VARIABLE

REQUESTS, EVENTS = 0, 3


def serve() -> socket.socket:
    """Returns only in a new worker, with the socket that it listens on."""
    del os.environ[WORKERS_VARIABLE]
    # The garbage collector would otherwise write to every object, and each worker would get a copy of its page.
    gc.freeze()
    children: set[int] = set()
    woken, wake = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
    signal.set_wakeup_fd(wake)
    signal.signal(signal.SIGCHLD, lambda *_: None)
    while True:
        if woken in select.select([REQUESTS, woken], [], [])[0]:
            os.read(woken, 4096)
            report_exits(children)
            continue
        if not os.read(REQUESTS, 1):
            kill_all(children)
        listener = socket.create_server((HOST, 0), backlog=2048)
        # Connections inherit this. asyncio sets it only on its own sockets, and a response would wait 40 ms without it.
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        (stdout, own_stdout), (stderr, own_stderr) = os.pipe(), os.pipe()
        pid = os.fork()
        if pid == 0:
            become_worker(own_stdout, own_stderr, unused=[EVENTS, woken, wake])
            return listener
        children.add(pid)
        report(pid=pid, port=listener.getsockname()[1], stdout=stdout, stderr=stderr)
        listener.close()
        for descriptor in (stdout, own_stdout, stderr, own_stderr):
            os.close(descriptor)


def become_worker(stdout: int, stderr: int, unused: list[int]) -> None:
    """The reading ends of both pipes stay open, because the supervisor opens them through /proc."""
    os.setsid()
    signal.set_wakeup_fd(-1)
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    for number, descriptor in enumerate([os.open(os.devnull, os.O_RDONLY), stdout, stderr]):
        os.dup2(descriptor, number)
        os.close(descriptor)
    for descriptor in unused:
        os.close(descriptor)


def report(**event: object) -> None:
    # If the supervisor has gone, standard input ends too.
    with contextlib.suppress(OSError):
        os.write(EVENTS, f"{json.dumps(event)}\n".encode())


def report_exits(children: set[int]) -> None:
    for pid in list(children):
        ended, status = os.waitpid(pid, os.WNOHANG)
        if ended:
            children.remove(pid)
            code = os.waitstatus_to_exitcode(status)
            report(pid=pid, cause=f"status {code}" if code >= 0 else f"signal {-code}")


def kill_all(children: set[int]) -> None:
    for pid in children:
        with contextlib.suppress(OSError):
            os.killpg(pid, signal.SIGKILL)
    os._exit(0)
