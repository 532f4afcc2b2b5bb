"""The node's fingerprint, by which bin/mig-prolog sees with one call of stat that nothing has changed.

It has each file's inode and change time. "rsync -t" and "mv" keep a file's old modification time.
"""

from __future__ import annotations

import contextlib
import glob
import os
from collections.abc import Iterable

from ..nvidia import caps, procfs

HARDWARE = (
    f"{procfs.GPUS}/*/information",
    f"{procfs.CAPABILITIES}/gpu*/mig",
    f"{procfs.CAPABILITIES}/gpu*/mig/gi*/ci*/access",
    f"{caps.DIRECTORY}/nvidia-cap*",
    "/dev/nvidia[0-9]*",
)


def take(patterns: Iterable[str]) -> str:
    """What `stat -L -c '%i %.9Z %n'` prints for these shell patterns."""
    lines = []
    for path in (path for pattern in patterns for path in sorted(glob.glob(pattern))):
        with contextlib.suppress(OSError):
            status = os.stat(path)
            seconds, nanoseconds = divmod(status.st_ctime_ns, 10**9)
            lines.append(f"{status.st_ino} {seconds}.{nanoseconds:09} {path}\n")
    return "".join(lines)
