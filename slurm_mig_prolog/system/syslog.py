"""One line to the system log. The C library's syslog() waits for a stalled daemon; this never does."""

from __future__ import annotations

import _socket
import posix

from ..errors import one_line

INFO, WARNING = 14, 12  # user.info and user.warning
_MAX_CHARACTERS = 8000


def log(program: str, priority: int, text: str) -> None:
    line = f"<{priority}>{program}[{posix.getpid()}]: {one_line(text)[:_MAX_CHARACTERS]}\n".encode()
    for kind in (_socket.SOCK_DGRAM, _socket.SOCK_STREAM):
        try:
            connection = _socket.socket(_socket.AF_UNIX, kind | _socket.SOCK_NONBLOCK)
            try:
                connection.connect("/dev/log")
                connection.send(line)
            finally:
                connection.close()
            return
        except OSError:
            continue
