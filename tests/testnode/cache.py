"""Directories that are slow to build, shared by all checkouts and test processes of a machine."""

import fcntl
import hashlib
import os
import shutil
import subprocess
import time
from pathlib import Path

CACHE = Path(os.environ.get("MIG_TEST_CACHE", "/var/cache/slurm-mig-prolog-tests")).absolute()
KEEP_UNUSED_SECONDS = 24 * 3600


def cached(name, recipe, build):
    """The directory that `build(directory)` fills, built once for each `recipe`."""
    entry = CACHE / name / hashlib.sha256(repr(recipe).encode()).hexdigest()[:12]
    entry.parent.mkdir(parents=True, exist_ok=True)
    with open(CACHE / f"{name}.lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not entry.exists():
            _prune(entry.parent)
            partial = entry.with_name("partial")
            shutil.rmtree(partial, ignore_errors=True)
            partial.mkdir()
            partial.chmod(0o755)
            build(partial)
            partial.rename(entry)
        os.utime(entry)
        # Held until this process ends, which keeps _prune away.
        fcntl.flock(os.open(entry, os.O_RDONLY), fcntl.LOCK_SH)
    return entry


def _prune(directory):
    for entry in directory.iterdir():
        if time.time() - entry.stat().st_mtime < KEEP_UNUSED_SECONDS:
            continue
        descriptor = os.open(entry, os.O_RDONLY)
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            shutil.rmtree(directory / "partial", ignore_errors=True)
            shutil.rmtree(entry.rename(directory / "partial"))
        except (BlockingIOError, FileNotFoundError):
            pass
        finally:
            os.close(descriptor)


def fingerprint(files, base):
    return [(str(file.relative_to(base)), file.stat().st_mode, file.read_bytes()) for file in files]


def on_host(*argv, **options):
    """Run a build step, and show its output only if it fails."""
    done = subprocess.run(
        argv, stdin=subprocess.DEVNULL, capture_output=True, text=True, umask=0o22, **options
    )
    if done.returncode:
        raise RuntimeError(f"{' '.join(map(str, argv))} failed:\n{done.stdout[-3000:]}{done.stderr[-3000:]}")
