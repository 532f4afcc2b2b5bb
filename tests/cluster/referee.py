"""Real Slurm's verdict on a site. Two nodes take on one site after another, which saves booting them."""

import contextlib
import json
import os
import re
import stat
import subprocess
from collections import Counter
from dataclasses import replace
from enum import IntEnum

from sites import SHARES_PER_GPU, for_jobs
from testnode import PROBE, SETTINGS, Cluster, Gpu, Hardware, cap_minor, wait_until
from testnode.jobs import Tasks

SLURM_CONF, GRES_CONF, CGROUP_CONF = (f"/etc/slurm/{name}.conf" for name in ("slurm", "gres", "cgroup"))
PCI_DRIVERS = "/sys/bus/pci/drivers"
# Python's start is most of a command's cost. This runs each in a copy of one process that has started.
COMMAND_SERVER = """\
import contextlib, io, json, os, sys, traceback
import pynvml
from slurm_mig_prolog.cli.commands import check, gres_conf, layout
from slurm_mig_prolog.cli.main import main

for line in sys.stdin:
    if not os.fork():
        out, err = io.StringIO(), io.StringIO()
        try:
            with contextlib.redirect_stdout(out), contextlib.redirect_stderr(err):
                status = main(json.loads(line))
        except BaseException:
            status, err = None, io.StringIO(traceback.format_exc())
        print(json.dumps([status, out.getvalue(), err.getvalue()]), flush=True)
        os._exit(0)
    os.wait()
"""
# The commands see the CPUs that Slurm sees, and not the host's.
WITH_CPUS = 'mount --bind /srv/cpus /sys/devices/system/cpu && exec /opt/mig/bin/python -c "$0"'
# slurmd gives up on a missing file after 20 s. We do not wait for that.
HAS_FAILED = re.compile(r"fatal:|error: slurmd init|Waiting for gres.conf file")


class Outcome(IntEnum):
    REFUSED = 0  # a daemon does not start, or the node is invalid
    BROKEN = 1  # a job gets no device, one that it cannot open, or another job's
    MISNAMED = 2  # jobs get the devices that are listed under their Type, but it names another size
    INCOMPLETE = 3  # jobs work, but Slurm lacks some device
    WORKS = 4


class Referee(Cluster):
    def __init__(self, slurm, has_nvml_plugin):
        blank = [Hardware([Gpu()])] * 2
        super().__init__(slurm, "v2", start=False, hardware=blank, nvml_plugin=has_nvml_plugin)
        self.sites_seen = 0
        self._jobs_run = 0
        key = os.urandom(128)
        for name, node in self.nodes.items():
            node.driver.log_calls(False)
            node.write("/etc/munge/munge.key", key, 0o600)
            node.mkdir("/run/munge")
            node.run(["mount", "-t", "tmpfs", "pci", PCI_DRIVERS], check=True)
            self._start(name, ["munged", "--foreground", "--force", "--origin=127.0.0.1"])
            wait_until(node.path("/run/munge/munge.socket.2").exists)
        self.node.mkdir("/srv/cpus")
        for cpu in range(112):
            topology = self.path("/srv/cpus") / f"cpu{cpu}/topology"
            topology.mkdir(parents=True)
            (topology / "physical_package_id").write_text(f"{cpu // 56}\n")
            (topology / "thread_siblings_list").write_text(f"{cpu}\n")
        server = ["unshare", "--mount", "sh", "-c", WITH_CPUS, COMMAND_SERVER]
        self._server = self.spawn(server, stdin=subprocess.PIPE, stderr=None)

    def take_on(self, site):
        """Give the nodes the site's hardware and settings. Returns Slurm's files, by path."""
        self.sites_seen += 1
        self._site = site
        former_hardware = (site.undamaged or site).hardware  # Its cap files linger.
        for node, hardware, former in zip(self.nodes.values(), site.hardware, former_hardware):
            node.remove("/proc/driver/nvidia/gpus")  # The stand-in would keep the last site's models there.
            node.driver.replace(hardware)
            _make_device_files(node, [hardware, former])
            for gpu in hardware.gpus:  # AutoDetect=nvidia reads this.
                node.write(
                    f"{PCI_DRIVERS}/nvidia/{gpu.bus_id}/local_cpulist", f"{gpu.cpus[0]}-{gpu.cpus[-1]}\n"
                )
        self.write(SETTINGS, "IgnoreRules=unlisted-device,uncounted-device\n" * site.withholds)
        more = [f"GresTypes={site.gres_types}", "Prolog=/opt/mig/bin/mig-prolog", site.more_slurm_conf]
        more += [] if site.is_confined else ["TaskPlugin=task/none"]
        more += [] if site.overrides_hardware else ["SlurmdParameters=shutdown_on_reboot"]
        config = replace(
            self.config, node_lines=site.node_lines, gres_conf=site.gres_conf, slurm_conf="\n".join(more)
        )
        files = config.files()
        files[CGROUP_CONF] += site.more_cgroup_conf
        return files

    def command(self, files, *words):
        """The JSON that mig-resolve prints on node01 with these files, or else its message."""
        self._put(files, "node01")
        print(json.dumps([*words, "--json"]), file=self._server.stdin, flush=True)
        status, out, err = json.loads(self._server.stdout.readline())
        assert status is not None, err
        return json.loads(out) if out else err

    def outcome(self, files, node="node01"):
        """Start Slurm with these files, and ask for every GPU of the node, each in a job of its own."""
        first_job = f"FirstJobId={self._jobs_run + 1}\n"  # The cgroups of earlier jobs may linger.
        for name in {"node01", node}:
            self._put({**files, SLURM_CONF: first_job + files[SLURM_CONF]}, name)
            self.remove("/var/spool/slurmd", "/var/spool/slurmctld", "/run/slurm-mig-prolog", node=name)
            for directory in ("/var/spool/slurmd", "/var/spool/slurmctld"):
                self.nodes[name].mkdir(directory)
        with contextlib.ExitStack() as daemons:
            controller = self._start("node01", ["slurmctld", "-D"])
            daemons.callback(controller.stop, "KILL")
            if not _comes_up(controller, lambda: "Running as primary controller" in controller.log):
                return Outcome.REFUSED
            asked = {name: self._configured(name) for name, _ in zip(self.nodes, self._site.gres)}
            self._start_slurmd(node)
            daemons.callback(self._daemons[node, "slurmd"].stop, "KILL")
            return self._outcome(node, asked)

    def _put(self, files, node):
        for path, text in files.items():
            self.write(path, text, node=node)

    def _configured(self, node):
        """What slurm.conf promises: a request, such as "gpu:a100:1", for each GPU, and those for shares."""
        entries = self.node_field("Gres", node).split(",")
        counts = Counter()
        for name, count in (re.fullmatch(r"(.*?)(?::(\d+))?", entry).groups() for entry in entries):
            counts[name] += int(count or 1)
        requests = [f"{name}:1" for name in counts.elements() if name.partition(":")[0] == "gpu"]
        if counts["shard"] == SHARES_PER_GPU * len(requests) and "one_sharing" not in self.read(GRES_CONF):
            return requests + [f"shard:{SHARES_PER_GPU}"] * len(requests)
        return requests + [f"{name}:1" for name in ("shard", "mps") if counts[name]]

    def _outcome(self, node, asked):
        slurmd = self._daemons[node, "slurmd"]
        if not _comes_up(slurmd, lambda: "slurmd started" in slurmd.log and self._registered(node, "None")):
            return Outcome.REFUSED
        if "INVALID_REG" in self.node_field("State", node):
            print(node, "is invalid:", self.node_field("Reason", node))
            return Outcome.REFUSED
        gpus = [request for request in asked[node] if request.startswith("gpu")]
        if not re.search(r"GresTypes=(\S*,)?gpu\b", self.read(SLURM_CONF)):
            return Outcome.BROKEN  # Slurm shows no GPU to ask for, and rejects a job that does.
        others = {request for own in asked.values() for request in own if request.count(":") == 2}
        for request in sorted(others - set(gpus)):
            if not self.run(["srun", "--test-only", f"-w{node}", f"--gres={request}", "true"]).returncode:
                print(node, "would run a job that asks for", request)
                return Outcome.BROKEN
        shares = [request for request in asked[node] if request not in gpus] if gpus else []
        granted = self._granted(node, gpus)
        if not _are_different_devices(granted):
            return Outcome.BROKEN
        shared = self._granted(node, shares)
        if not _are_different_devices(shared) or not set(granted).issuperset(shared):
            return Outcome.BROKEN
        if any(map(_names_another_size, gpus, granted)):
            return Outcome.MISNAMED
        missing = set(for_jobs(self.nodes[node].hardware)) - set(granted)
        return Outcome.INCOMPLETE if len(missing) > self._site.withholds else Outcome.WORKS

    def _granted(self, node, requests):
        """The device of each job, while all run at once. It ends with None if a job has no usable one."""
        jobs, devices = [], []
        for request in requests:
            self._jobs_run += 1
            words = [
                "srun",
                "--immediate=1",
                f"-w{node}",
                f"--gres={request}",
                "sh",
                "-c",
                f"{PROBE}; exec cat",
            ]
            jobs.append(self.spawn(words, user="user", stdin=subprocess.PIPE, stderr=subprocess.STDOUT))
            line = ""
            for line in jobs[-1].stdout:
                if line.startswith("probe:") or "Requested node" in line or "requeu" in line:
                    break
                print(node, request, line, end="")
            tasks = Tasks(self, 0, line)
            devices.append(_device_of(tasks[0], self.nodes[node].hardware) if tasks else None)
            print(node, request, "gets", tasks and tasks[0].devices, devices[-1] and devices[-1].files)
            if not devices[-1]:
                break
        for job in jobs:
            job.stdin.close()
        for job in jobs:
            job.wait(60)
        if jobs:
            wait_until(lambda: not self._queue(), "the jobs to end")
        return devices


def _comes_up(daemon, is_ready):
    def has_failed():
        return not daemon.running or HAS_FAILED.search(daemon.log)

    wait_until(lambda: has_failed() or is_ready(), daemon.name)
    if has_failed():
        print(*daemon.log.splitlines()[-3:], sep="\n")
    return not has_failed()


def _are_different_devices(devices):
    return None not in devices and len(set(devices)) == len(devices)


def _device_of(task, hardware):
    """The one device that CUDA would use, if the kernel lets the task open it."""
    usable = {device.minor for device in hardware.devices if device.uuid in task.reachable}
    # CUDA numbers the GPUs that it can open, in PCI order.
    numbered = dict(enumerate(gpu.uuid for gpu in hardware.gpus if gpu.minor in usable))
    names = task.devices
    if "CUDA_VISIBLE_DEVICES" not in task.env and not any(gpu.slices for gpu in hardware.gpus):
        # The site has turned the variable off, so the job must choose among whole GPUs by itself.
        names = [task.env.get("SLURM_STEP_GPUS", "0") if len(numbered) > 1 else "0"]
    uuids = [numbered.get(int(name)) if name.isdigit() else name for name in names]
    return next((d for d in hardware.devices if [d.uuid] == uuids and d.uuid in task.reachable), None)


def _names_another_size(request, device):
    """Sites name a slice's memory in several ways, so a few GB do not count."""
    said = re.search(r"(\d)g[._](\d+)gb", request.lower())
    if not said:
        return False
    real = re.search(r"(\d)g\.(\d+)gb", device.profile or "")
    return not real or said[1] != real[1] or abs(int(said[2]) - int(real[2])) > 3


def _make_device_files(node, hardwares):
    dev = node.path("/dev")
    for file in [*dev.glob("nvidia[0-9]*"), *dev.glob("nvidia-caps/*")]:
        file.unlink()
    files = {f"nvidia{gpu.minor}": (195, gpu.minor) for gpu in node.hardware.gpus}
    for hardware in hardwares:
        for gpu in hardware.gpus:
            for piece in gpu.slices:
                for ci in (None, *(ci.id for ci in piece.cis)):
                    cap = cap_minor(gpu.minor, piece.gi, ci)
                    files[f"nvidia-caps/nvidia-cap{cap}"] = (hardware.caps_major, cap)
    for name, number in files.items():
        os.mknod(dev / name, stat.S_IFCHR, os.makedev(*number))
        (dev / name).chmod(0o444 if "cap" in name else 0o666)
