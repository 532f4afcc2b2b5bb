"""Real munged, slurmctld and slurmd on one or more nodes. node01 is also the controller."""

import os
import re
import time
from dataclasses import fields, replace

from . import accounting, host
from .config import Config
from .driver import DIRECTORY as DRIVER_DIRECTORY
from .jobs import PROBE, Job, Tasks
from .node import SETTINGS, Node
from .sandbox import wait_until

HOLD = """\
#!/bin/sh
: > "/home/.probes/held-$SLURM_JOB_ID"
until [ -e "/home/.probes/released-$SLURM_JOB_ID" ]; do /bin/sleep 0.2; done
"""
# 22.05's AutoDetect=nvml drops a GPU whose CPUs the machine lacks, so hwloc shows those of slurm.conf.
TOPOLOGY = "HWLOC_SYNTHETIC=package:2 core:56 pu:1"
# As under systemd. From process 1's cgroup, each start of slurmd 24.11 would move the jobs' cgroups deeper.
IN_A_CGROUP_OF_ITS_OWN = (
    "sh",
    "-ec",
    'echo 0 > "$(mktemp -d /sys/fs/cgroup/system.slice/slurmd-XXXXXX)/cgroup.procs"; exec "$@"',
    "sh",
)
# What `reset` can undo, or need not.
HARMLESS = (
    "/home/",
    "/run/slurm-mig-prolog/",
    "/tmp/",
    SETTINGS,
    f"{DRIVER_DIRECTORY}/faults",
    f"{DRIVER_DIRECTORY}/calls",
)


class BootError(Exception):
    """Slurm did not take the configuration. The message holds the logs."""


class DaemonDied(BootError):
    pass


class NodeInvalid(BootError):
    pass


class Cluster:
    """Takes the options of Config and of Node. With `start=False`, everything is there but the daemons."""

    def __init__(self, slurm="22.05", confinement="none", *, start=True, **options):
        own = {field.name: options.pop(field.name) for field in fields(Config) if field.name in options}
        self.config = Config(slurm, confinement, **own)
        self.slurm, self.confinement, self.confined = slurm, confinement, confinement != "none"
        self.nodes = {}
        self._daemons = {}
        files = {**self.config.files(), "/usr/local/bin/hold": HOLD, **options.pop("files", {})}
        if self.config.accounting:
            options["layers"] = [*accounting.layers(slurm), *options.get("layers", ())]
        options["layers"] = [*self.config.layers(), *options.get("layers", ())]
        try:
            for name, hardware in self.config.nodes.items():
                place = {"name": name, "cgroups": self.config.cgroups, "beside": self.nodes.get("node01")}
                self.nodes[name] = Node(slurm, hardware, files=files, **place, **options)
            if start:
                self.start()
        except BaseException:
            self.close()
            raise

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.close()

    def close(self):
        while self.nodes:
            self.nodes.popitem()[1].close()

    @property
    def node(self):
        return self.nodes["node01"]

    @property
    def driver(self):
        return self.node.driver

    @property
    def hardware(self):
        return self.node.hardware

    @property
    def syslog(self):
        return self.node.syslog

    # Commands and files

    def run(self, command, *, node="node01", **options):
        return self.nodes[node].run(command, **options)

    def spawn(self, command, *, node="node01", **options):
        return self.nodes[node].spawn(command, **options)

    def path(self, path, node="node01"):
        return self.nodes[node].path(path)

    def read(self, path, node="node01", missing=None):
        return self.nodes[node].read(path, missing)

    def write(self, path, content, mode=None, node=None):
        """On every node, unless one is named."""
        for name in [node] if node else self.nodes:
            self.nodes[name].write(path, content, mode)

    def remove(self, *paths, node=None):
        for name in [node] if node else self.nodes:
            self.nodes[name].remove(*paths)

    def settings(self, **values):
        self.write(SETTINGS, "".join(f"{key}={value}\n" for key, value in values.items()))

    def log(self, daemon="slurmd", node="node01"):
        """Since the daemon's last start."""
        return self._daemons[node, daemon].log

    def logs(self):
        return "".join(node.logs() for node in self.nodes.values())

    # Jobs

    def srun(self, *arguments, command=(PROBE,), check=True, user="user", **options):
        return self._launch(["srun", *arguments], command, check, user=user, **options)

    def salloc(self, *arguments, command=PROBE, check=True, user="user", env=None, **options):
        """The text `command` stands in for the user's shell, which `interactive_step` puts on the node."""
        shell = f"/home/.probes/shell-{os.urandom(4).hex()}"
        self.node.write(shell, f"#!/bin/bash\nset -e\nSHELL=/bin/bash\n{command}\n")
        env = {**(env or {}), "SHELL": shell}
        return self._launch(["salloc", *arguments], (), check, user=user, env=env, **options)

    def sbatch(self, *arguments, script=PROBE, user="user", **options):
        script = script if script.startswith("#!") else f"#!/bin/bash\nset -e\n{script}\n"
        done = self.run(["sbatch", "--parsable", *arguments], input=script, user=user, check=True, **options)
        return self.job(done.stdout)

    def hold(self, *arguments, **options):
        """A batch job that has reported and keeps its devices until it is released or cancelled."""
        job = self.sbatch(*arguments, script=f"{PROBE}; /usr/local/bin/hold", **options)
        job.held()
        return job

    def job(self, job_id):
        return Job(self, job_id)

    def cancel_all(self):
        if jobs := self._queue():
            self.run(["scancel", *jobs])
            wait_until(lambda: not self._queue(), "the queue to empty")

    def _queue(self, *arguments):
        return self.run(["squeue", "-h", "-o%A", *arguments], check=True).stdout.split()

    def _launch(self, argv, command, check, **options):
        argv += ["/bin/bash", "-ec", command] if isinstance(command, str) else command
        done = self.run(argv, **options)
        if self._daemons["node01", "slurmctld"].running:
            # Until its Epilog has run a job keeps its devices, and the next job would get others.
            wait_until(lambda: not self._queue("--states=COMPLETING"), "the job's Epilog")
        return Tasks(self, done.returncode, done.stdout, done.stderr).checked(check)

    # Accounting

    def sacctmgr(self, words):
        """Change the database. slurmctld hears of it a moment later."""
        self.node.written.add("slurmdbd")
        return self.run(f"sacctmgr -i {words}", check=True).stdout

    # Daemons

    def start(self):
        key = os.urandom(128)
        for name, node in self.nodes.items():
            node.write("/etc/munge/munge.key", key, 0o600)
            for directory in ("/run/munge", "/var/spool/slurmd", "/var/spool/slurmctld"):
                node.mkdir(directory)
            self._start(name, ["munged", "--foreground", "--force", "--origin=127.0.0.1"])
        for name, node in self.nodes.items():
            self._await(node.path("/run/munge/munge.socket.2").exists, "munged", name)
        if self.config.accounting:
            self._start_accounting()
        if self.config.configless:
            self._move_config_to_controller()
        self.start_slurmctld()
        for name in self.nodes:
            self._start_slurmd(name)
        for name in self.nodes:
            self._await_registration(name, "None")
        for node in self.nodes.values():
            node.written.clear()

    def start_slurmctld(self):
        arguments = ["-f", "/etc/slurmctld/slurm.conf"] if self.config.configless else []
        daemon = self._start("node01", ["slurmctld", "-D", *arguments], "eager-scheduler")
        self._await(lambda: "Running as primary controller" in daemon.log, "slurmctld")

    def stop_slurmctld(self):
        self._daemons["node01", "slurmctld"].stop()
        self.node.written.add("slurmctld")

    def restart_slurmctld(self):
        self.stop_slurmctld()
        self.start_slurmctld()

    def start_slurmd(self, node="node01"):
        """Raises DaemonDied or NodeInvalid where Slurm does not take the node."""
        before = self.node_field("SlurmdStartTime", node)
        # That time, in whole seconds, is the only sign of a new registration.
        wait_until(lambda: time.strftime("%Y-%m-%dT%H:%M:%S", time.gmtime(time.time() - 0.1)) != before)
        self._start_slurmd(node)
        self._await_registration(node, before)

    def stop_slurmd(self, node="node01"):
        self._daemons[node, "slurmd"].stop()
        self.node.written.add("slurmd")

    def restart_slurmd(self, node="node01"):
        self.stop_slurmd(node)
        self.start_slurmd(node)

    def rewrite(self, **changes):
        """Write the Slurm files for changed options. No daemon is told."""
        self.config = replace(self.config, **changes)
        for path, content in self.config.files().items():
            self.write(path.replace("slurm/", "slurmctld/") if self.config.configless else path, content)

    def node_field(self, name, node="node01"):
        """A field of `scontrol show node`, or "None"."""
        shown = self.run(["scontrol", "show", "node", node], env={"TZ": "UTC"}).stdout
        found = re.search(rf"\b{name}=(.*)" if name == "Reason" else rf"\b{name}=(\S*)", shown)
        return found[1] if found else "None"

    def reset(self):
        """Ready the cluster for another test. False if the last one changed too much."""
        if any(not path.startswith(HARMLESS) for node in self.nodes.values() for path in node.written):
            return False
        for node in self.nodes.values():
            node.driver.heal()
        self.cancel_all()
        for name, node in self.nodes.items():
            node.remove(
                SETTINGS, *(f"/run/slurm-mig-prolog/{name}" for name in ("node-map.json", "fingerprint"))
            )
            node.driver.log_calls()
            node.syslog.clear()
            if node.hardware != self.config.nodes[name] or "DRAIN" in self.node_field("State", name):
                return False
        return True

    def _start_accounting(self):
        self.node.write("/etc/slurm/slurmdbd.conf", accounting.DBD_CONF, 0o600)
        database = self._start("node01", accounting.MARIADB)
        self._await(lambda: "ready for connections" in database.log, "mariadbd")
        self._daemons["node01", "slurmdbd"] = self.node.daemon("slurmdbd", accounting.SLURMDBD)
        self._await(lambda: self.run("sacctmgr show cluster").returncode == 0, "slurmdbd")
        self.run(["bash", "-ec", accounting.ADD_USERS], check=True)

    def _move_config_to_controller(self):
        self.node.run("cp -a /etc/slurm /etc/slurmctld", check=True)
        self.remove("/etc/slurm")

    def _start(self, node, argv, shim=None, through=()):
        variables = [TOPOLOGY, *([f"LD_PRELOAD=/usr/local/lib/{shim}.so"] if shim else [])]
        self._daemons[node, argv[0]] = self.nodes[node].daemon(argv[0], [*variables, *through, *argv])
        return self._daemons[node, argv[0]]

    def _start_slurmd(self, node):
        argv = ["slurmd", "-D"]
        argv += ["--conf-server", "node01"] if self.config.configless else []
        argv += ["-Z", "--conf", self.config.node_settings(node)] if self.config.is_dynamic(node) else []
        hybrid = self.config.cgroups == "v2" and not host.PURE_V2
        through = IN_A_CGROUP_OF_ITS_OWN if self.config.cgroups == "v2" else ()
        self._start(node, argv, "only-cgroup-v2" if hybrid else None, through)

    def _await_registration(self, node, before):
        daemon = self._daemons[node, "slurmd"]
        self._await(lambda: "slurmd started" in daemon.log, "slurmd", node)
        self._await(lambda: self._registered(node, before), "slurmd", node)
        if "INVALID_REG" in self.node_field("State", node):
            raise NodeInvalid(f"{node} is invalid: {self.node_field('Reason', node)}\n{self.logs()}")

    def _registered(self, node, before):
        return self.node_field("SlurmdStartTime", node) not in (before, "None")

    def _await(self, condition, name, node="node01"):
        daemon = self._daemons[node, name]
        try:
            wait_until(lambda: not daemon.running or condition(), f"{name} on {node}")
        except TimeoutError as late:
            raise TimeoutError(f"{late}\n{self.logs()}") from None
        if not daemon.running:
            raise DaemonDied(f"{name} on {node} refused to start\n{self.logs()}")
