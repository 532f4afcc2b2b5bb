"""Where Slurm is installed on this node, and how we run its commands."""

from __future__ import annotations

import os
import re
import subprocess
from functools import cached_property
from typing import Any

from ..errors import Problem, quoted
from ..system.child import in_child
from ..system.machine import Machine
from ..system.ownership import NOBODY, other_writers
from .daemons import running_slurmd
from .slurm_conf import likely_paths

_PREFIXES = ("/usr", "/usr/local", "/opt/slurm")
_DEBIAN_LIB = f"lib/{os.uname().machine}-linux-gnu"
# Of the RPMs, of a build from source, of Debian's packages, and of SchedMD's own for Debian.
_PLUGIN_DIRECTORIES = ("lib64/slurm", "lib/slurm", f"{_DEBIAN_LIB}/slurm-wlm", f"{_DEBIAN_LIB}/slurm")


class Installation:
    def __init__(self, machine: Machine, slurm_conf: str | None, timeout: float) -> None:
        self.machine = machine
        self._slurm_conf = slurm_conf
        self.timeout = timeout

    @cached_property
    def _prefixes(self) -> list[str]:
        """The running slurmd's own comes first, since a node may hold several Slurms."""
        slurmd = running_slurmd(self.machine)
        programs = [slurmd["program"] if slurmd else "", self._slurm_conf or ""]
        own = [os.path.dirname(os.path.dirname(path)) for path in programs if path.startswith("/")]
        return list(dict.fromkeys([*own, *_PREFIXES]))

    def plugins(self, plugin_dir: str) -> frozenset[str] | None:
        """The installed GPU plugins, such as "nvml"; None where their directory cannot be found."""

        def gpu_plugins(directory: str) -> list[str]:
            return sorted(name[4:-3] for name in os.listdir(directory) if re.fullmatch(r"gpu_\w+\.so", name))

        def within(directory: str) -> frozenset[str]:
            try:
                return frozenset(
                    self.machine.ask("plugins", directory, lambda: gpu_plugins(directory), list[str])
                )
            except OSError:
                return frozenset()

        found = map(within, self.plugin_directories(plugin_dir))
        if plugin_dir:
            return frozenset().union(*found) or None
        return next(filter(None, found), None)

    def plugin_directories(self, plugin_dir: str) -> list[str]:
        """Those of PluginDir=, or else the usual ones, the most likely first."""
        if plugin_dir:
            return plugin_dir.split(":")
        return [os.path.join(prefix, name) for prefix in self._prefixes for name in _PLUGIN_DIRECTORIES]

    def can_load(self, library: str) -> bool:
        """Whether Slurm's plugins can find a shared library by this name."""

        def loads() -> bool:
            import ctypes

            try:
                return bool(ctypes.CDLL(library))
            except OSError:
                return False

        return self.machine.ask("library", library, lambda: in_child(loads, self.timeout, library), bool)

    @cached_property
    def _version_text(self) -> str:
        return self.machine.ask("slurm version", "", lambda: self.run("scontrol", "--version"), str)

    def is_debians(self) -> bool:
        return self._version_text.startswith("slurm-wlm")

    def version(self) -> tuple[int, ...]:
        """Such as (22, 5, 8)."""
        text = self._version_text
        found = re.search(r"(\d{1,4})\.(\d{1,4})\.(\d{1,4})", text)
        if not found:
            raise Problem(f"scontrol --version printed {quoted(text)}", "check Slurm's installation")
        return tuple(map(int, found.groups()))

    def version_if_known(self) -> tuple[int, ...]:
        """Empty where there is no scontrol to tell it."""
        try:
            return self.version()
        except Problem:
            return ()

    def controller_started(self) -> str:
        """Live only. From 23.11, "scontrol reconfigure" starts slurmctld again."""
        return self.shown_value("config", "BOOT_TIME") or "unknown"

    def show(self, *subject: str) -> str:
        """Live only. The report of "scontrol show", with details, of this cluster alone in a federation."""
        return self.run("scontrol", "--all", "--details", "--local", "show", *subject)

    def shown_value(self, subject: str, key: str) -> str:
        """Live only. A value of "scontrol show config" or "scontrol show slurmd"; empty if it has none."""
        found = re.search(rf"^{re.escape(key)} *= *(.*)", self.show(subject), re.MULTILINE)
        return found[1].strip() if found else ""

    def program(self, name: str) -> str:
        """A command's path. PATH is the job's own in a TaskProlog, so it comes last."""
        directories = [os.path.join(prefix, "bin") for prefix in self._prefixes]
        paths = [
            os.path.join(directory, name) for directory in directories + os.environ.get("PATH", "").split(":")
        ]
        found = [path for path in paths if os.path.isabs(path) and os.access(path, os.X_OK)]
        if path := next(filter(self._may_run, found), None):
            return path
        if found:
            raise Problem(
                f"root does not run {found[0]}, because another user can change it",
                "give it and the directories above it to root, and let no one else write to them",
            )
        raise Problem(
            f"cannot find Slurm's {name}", "install it on this node, or link it into /usr/local/bin"
        )

    def _may_run(self, path: str) -> bool:
        """Root runs only its own programs, or those of a user whose slurmd it already runs."""
        others = other_writers(path) if os.geteuid() == 0 else set()
        # The live machine's: a snapshot may come from a user.
        slurmd = running_slurmd(Machine()) if others else None
        if slurmd and os.path.isabs(slurmd["program"]):
            others -= other_writers(slurmd["program"]) - {NOBODY}
        return not others

    def command_options(self, **variables: str) -> dict[str, Any]:
        """For subprocess. Dozens of variables change what Slurm's commands do, so none of ours pass."""
        conf = {"SLURM_CONF": self._slurm_conf} if self._slurm_conf else {}
        return {"env": variables | conf, **self._identity()}

    def _identity(self) -> dict[str, Any]:
        """These take root's rights from a command that reads a user's slurm.conf.

        PluginDir= in that file names code that the command loads. The node's own file is different:
        it often belongs to SlurmUser, and slurmd already trusts it as root.
        """
        path = self._slurm_conf or ""
        others = other_writers(path) if path and os.geteuid() == 0 else set()
        if not others or path in likely_paths(Machine()):
            return {}
        return {"user": min(others) if len(others) == 1 else NOBODY, "group": NOBODY, "extra_groups": []}

    def run(self, name: str, *arguments: str) -> str:
        """A command's output, within the deadline. Live only: a reading command wraps it in Machine.ask."""
        done = self.attempt(name, *arguments)
        require_success(done, 'see whether "scontrol ping" answers')
        return done.stdout.decode(errors="replace")

    def attempt(self, name: str, *arguments: str) -> subprocess.CompletedProcess[bytes]:
        """As `run`, but the command may fail."""
        try:
            return subprocess.run(
                [self.program(name), *arguments],
                stdin=subprocess.DEVNULL,
                **self.command_options(),
                capture_output=True,
                timeout=self.timeout,
            )
        except subprocess.TimeoutExpired:
            raise Problem(
                f"{name} had no answer within {self.timeout:g} s", "try again when slurmctld is up"
            ) from None
        except OSError as error:
            raise Problem(f"cannot run {name}: {error.strerror}", "check Slurm's installation") from None


def require_success(done: subprocess.CompletedProcess[bytes], cure: str) -> None:
    if done.returncode:
        said = (done.stderr or done.stdout or b"").decode(errors="replace").strip().rpartition("\n")[2]
        raise Problem(f"{os.path.basename(done.args[0])} failed with {quoted(said, 200)}", cure)
