"""A throwaway Debian system in its own namespaces and cgroups, on an overlay of cached layers."""

import contextlib
import os
import shlex
import shutil
import signal
import subprocess
import tempfile
import time
from pathlib import Path

import psutil

from . import host

PATH = "/opt/mig/bin:/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
USERS = {"root": 0, "user": 1000, "other": 1001}
TIMEOUT = 60


def wait_until(condition, what="a condition", timeout=TIMEOUT):
    """Poll until `condition()` is true, and return its value."""
    started = time.monotonic()
    while True:
        asked = time.monotonic()
        if value := condition():
            return value
        waited, took = time.monotonic() - started, time.monotonic() - asked
        if waited > timeout:
            raise TimeoutError(f"waited {timeout} s for {what}")
        # A condition that runs a program must not take the CPU from what it waits for.
        time.sleep(min(0.2, 0.003 + waited / 10 + 4 * took))


class SandboxProcess(subprocess.Popen):
    """A command in a sandbox."""

    def send_signal(self, number):
        # Our own child is nsenter, which would not pass the signal on.
        with contextlib.suppress(psutil.NoSuchProcess):
            for child in psutil.Process(self.pid).children() if self.poll() is None else ():
                child.send_signal(number)


class Daemon:
    """A child of the sandbox's pid 1, and so inside its cgroups."""

    def __init__(self, sandbox, name, argv):
        self._sandbox = sandbox
        self._path = path = f"/var/log/daemons/{name}"
        self.name = name
        self._log_start = len(sandbox.read(f"{path}.log", missing=""))
        sandbox.remove(f"{path}.pid", f"{path}.status")
        sandbox.send_to_init(
            f"(setsid env --default-signal {shlex.join(argv)} < /dev/null >> {path}.log 2>&1 &"
            f" echo $! > {path}.pid; wait $!; echo $? > {path}.status) &"
        )
        self.pid = int(wait_until(lambda: sandbox.read(f"{path}.pid", missing=""), f"{name} to start"))

    @property
    def running(self):
        return not self._sandbox.path(f"{self._path}.status").exists()

    @property
    def log(self):
        """Its output since it started."""
        return self._sandbox.read(f"{self._path}.log", missing="")[self._log_start :]

    def stop(self, how="TERM"):
        if self.running:
            self._sandbox.send_to_init(f"kill -{how} {self.pid}")
            wait_until(lambda: not self.running, f"{self.name} to stop")


class Sandbox:
    """`layers` run from the root upwards; `binds` maps a directory inside to a host directory, read-only.

    `beside` is a sandbox whose network and /home this one shares. Only `online` has the host's network.
    """

    def __init__(self, layers, name="node01", cgroups=None, binds=None, beside=None, online=False):
        self.name = name
        self.written = set()
        self._processes = []
        scratch = Path(tempfile.mkdtemp(prefix="mig-test-"))
        for directory in ("mount", "home"):
            (scratch / directory).mkdir()
            (scratch / directory).chmod(0o755)
        self._home = beside._home if beside else scratch / "home"
        cgroups = cgroups or ("v1" if host.HAS_V1 else "v2")
        parents = [host.V2_ROOT] if host.HAS_V2 else []
        parents += [host.CGROUPS / "devices", host.CGROUPS / "freezer"] if host.HAS_V1 else []
        network = f"nsenter --net=/proc/{beside.pid}/ns/net" if beside else "unshare --net"
        mounts = [self._home, "/home", "rw"]
        for inside, outside in (binds or {}).items():
            mounts += [Path(outside).absolute(), inside, "ro"]
        self._script = subprocess.Popen(
            ["bash", Path(__file__).with_suffix(".sh"), *mounts],
            env={
                "PATH": "/usr/sbin:/usr/bin:/sbin:/bin",
                "NAME": name,
                "SCRATCH": scratch,
                "LAYERS": ":".join(map(str, reversed(layers))),
                "CGROUP_VERSION": cgroups,
                "CGROUP_DIRECTORIES": " ".join(str(parent / scratch.name) for parent in parents),
                "NETWORK": "" if online else network,
                "SHOW_CHANGES": "yes" if online else "",
            },
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
            start_new_session=True,
        )
        line = self._script.stdout.readline()
        if not line:
            raise RuntimeError(f"the sandbox did not start: {self._script.communicate()[1]}")
        self.pid = int(line)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.close()

    def close(self):
        if self._script.returncode is None:
            self._script.communicate(timeout=TIMEOUT)
            for process in self._processes:
                with process:
                    pass

    def send_to_init(self, line):
        print(line, file=self._script.stdin, flush=True)

    def daemon(self, name, argv):
        self.path("/var/log/daemons").mkdir(exist_ok=True)
        return Daemon(self, name, argv)

    def spawn(self, command, *, user="root", env=None, cwd=None, **options):
        """Start an argument list, or text for bash. `env` adds to a login's variables; None removes one."""
        home = "/root" if user == "root" else f"/home/{user}"
        variables = {"PATH": PATH, "HOME": home, "USER": user, "LOGNAME": user, "LANG": "C.UTF-8"}
        variables.update({"SHELL": "/bin/bash", **(env or {})})
        argv = ["/bin/bash", "-c", command] if isinstance(command, str) else list(map(str, command))
        enter = [shutil.which("nsenter"), f"-t{self.pid}", *["-m", "-u", "-i", "-n", "-p", "-C"]]
        enter += [f"-S{USERS[user]}", f"-G{USERS[user]}", "/usr/bin/env", "-i", f"--chdir={cwd or home}"]
        enter.append("--default-signal")  # Under nohup or "&", pytest itself ignores some.
        enter += [f"{name}={value}" for name, value in variables.items() if value is not None]
        options = {
            "stdin": subprocess.DEVNULL,
            "stdout": subprocess.PIPE,
            "stderr": subprocess.PIPE,
            **options,
        }
        process = SandboxProcess(
            enter + argv,
            env={},
            encoding="utf-8",
            errors="surrogateescape",
            start_new_session=True,
            umask=0o22,
            **options,
        )
        self._processes = [other for other in self._processes if other.returncode is None] + [process]
        return process

    def run(self, command, *, input=None, timeout=TIMEOUT, check=False, **options):
        """As `spawn`, but wait, and return a CompletedProcess."""
        if input is not None:
            options["stdin"] = subprocess.PIPE
        process = self.spawn(command, **options)
        try:
            stdout, stderr = process.communicate(input, timeout)
        except subprocess.TimeoutExpired as late:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            raise TimeoutError(f"{command} ran for {timeout} s: {late.stdout!r} {late.stderr!r}") from None
        if check and process.returncode:
            raise RuntimeError(f"{command} ended with status {process.returncode}:\n{stdout}{stderr}")
        return subprocess.CompletedProcess(command, process.returncode, stdout, stderr)

    def path(self, path, follow=True):
        """Where the host sees a path of the sandbox.

        Links are resolved here because the kernel would follow an absolute one into the host's own files.
        """
        root = Path(f"/proc/{self.pid}/root")
        done, todo = [], list(Path(path).parts)
        for _ in range(1000):
            if not todo:
                return root.joinpath(*done)
            part = todo.pop(0)
            if part.startswith("/"):
                done = []
            elif part == "..":
                done = done[:-1]
            elif (follow or todo) and root.joinpath(*done, part).is_symlink():
                todo[:0] = root.joinpath(*done, part).readlink().parts
            else:
                done.append(part)
        raise OSError(f"{path}: too many symbolic links")

    def read(self, path, missing=None):
        try:
            return self.path(path).read_bytes().decode(errors="surrogateescape")
        except FileNotFoundError:
            if missing is None:
                raise
            return missing

    def mkdir(self, path):
        for directory in (*reversed(Path(path).parents), path):
            if not self.path(directory).exists():
                self.path(directory).mkdir()
                self.path(directory).chmod(0o755)

    def write(self, path, content, mode=None):
        """Replace a file in one step, making its directories. Text that starts with #! becomes executable."""
        data = content if isinstance(content, bytes) else content.encode(errors="surrogateescape")
        self.mkdir(Path(path).parent)
        target = self.path(path)
        draft = target.with_name(f".{target.name}.new")
        draft.write_bytes(data)
        draft.chmod((0o755 if data.startswith(b"#!") else 0o644) if mode is None else mode)
        draft.rename(target)
        self.written.add(str(path))

    def remove(self, *paths):
        for path in paths:
            target = self.path(path, follow=False)
            if not target.is_symlink() and target.is_dir():
                shutil.rmtree(target)
            else:
                target.unlink(missing_ok=True)
            self.written.add(str(path))
