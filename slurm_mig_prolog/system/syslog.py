"""One line to the system log. The C library's syslog() waits for a stalled daemon; this never does."""

from __future__ import annotations

import contextlib
import os

from ..errors import one_line

ERROR, WARNING, INFO = 11, 12, 14  # in the facility "user"
_MAX_CHARACTERS = 8000


def log(program: str, priority: int, text: str) -> None:
    import socket  # The Prolog of a healthy node logs nothing.

    line = f"<{priority}>{program}[{os.getpid()}]: {one_line(text)[:_MAX_CHARACTERS]}\n".encode()
    for kind in (socket.SOCK_DGRAM, socket.SOCK_STREAM):
        with contextlib.suppress(OSError), socket.socket(socket.AF_UNIX, kind) as connection:
            connection.setblocking(False)
            connection.connect("/dev/log")
            connection.send(line)
            return
