"""One machine: a sandbox with users, the stand-in driver and the product, but no daemons."""

import os

from . import product as checkout
from . import roots
from .devlog import DevLog
from .driver import Driver
from .reference import REFERENCE
from .sandbox import USERS, Sandbox

SETTINGS = "/etc/mig-resolve/mig-resolve.conf"
HOSTS = "127.0.0.1 localhost\n" + "".join(f"127.0.0.{n + 1} node{n:02}\n" for n in range(1, 10))


class Node(Sandbox):
    def __init__(
        self,
        slurm="22.05",
        hardware=REFERENCE,
        *,
        product=True,
        nvml_plugin=False,
        packages=(),
        layers=(),
        files=None,
        binds=None,
        hiding="renumber",
        **sandbox,
    ):
        stack = [roots.root(slurm), roots.busybox(slurm)]
        stack += [roots.packages(slurm, *packages)] if packages else []
        stack += [roots.nvml_plugin(slurm)] if nvml_plugin else []
        stack += [roots.stand_ins(), checkout.dependencies(slurm)]
        binds = {"/srv/wheelhouse": checkout.wheelhouse(slurm), **(binds or {})}
        if product:
            stack.append(checkout.installed(slurm))
            binds["/srv/dist"] = checkout.dist()
        super().__init__([*stack, *layers], binds=binds, **sandbox)
        self.slurm = slurm
        self.syslog = DevLog(self.path("/dev/log"))
        try:
            self._add_names()
            self.driver = Driver(self, hardware, hiding)
            for path, content in (files or {}).items():
                self.write(path, content)
        except BaseException:
            self.close()
            raise

    @property
    def hardware(self):
        return self.driver.hardware

    def close(self):
        if self.syslog:
            self.syslog.close()
            self.syslog = None
        super().close()

    def logs(self, lines=40):
        """The end of each daemon's log, and of syslog."""
        texts = {
            file.name: file.read_text(errors="replace")
            for file in self.path("/var/log/daemons").glob("*.log")
        }
        texts["syslog"] = "\n".join(self.syslog.lines())
        tails = {name: "\n".join(text.splitlines()[-lines:]) for name, text in sorted(texts.items()) if text}
        return "".join(f"--- {self.name} {name}\n{tail}\n" for name, tail in tails.items())

    def _add_names(self):
        self.write("/etc/hostname", f"{self.name}\n")
        self.write("/etc/hosts", HOSTS)
        self.write("/etc/nsswitch.conf", "passwd: files\ngroup: files\nshadow: files\nhosts: files\n")
        self.mkdir("/home/.probes")
        self.path("/home/.probes").chmod(0o1777)
        for name, uid in USERS.items():
            if uid:
                # With "x" and no shadow entry, the su by which Slurm serves --export=NONE would fail.
                account = f"{name}:*:{uid}:{uid}::/home/{name}:/bin/bash\n"
                self.write("/etc/passwd", self.read("/etc/passwd") + account)
                self.write("/etc/group", self.read("/etc/group") + f"{name}:x:{uid}:\n")
                self.mkdir(f"/home/{name}")
                os.chown(self.path(f"/home/{name}"), uid, uid)
