"""A described node behind the product's own seam, for tests without root.

machine = FakeMachine(REFERENCE, gres_conf="...", env={"SLURM_GPUS_ON_NODE": "1"}, granted=[uuid])
machine.survey().node_map
machine.command("list", "--json")
"""

import contextlib
import errno
import io
import os
from typing import NamedTuple
from unittest import mock

from testnode import REFERENCE, cap_file, cap_minor

from slurm_mig_prolog.binding.decision import decide
from slurm_mig_prolog.cli import main
from slurm_mig_prolog.dynamic.survey import DynamicSurvey
from slurm_mig_prolog.errors import Problem
from slurm_mig_prolog.settings import PATH as SETTINGS
from slurm_mig_prolog.system.machine import Machine

PLUGINS = "/usr/lib64/slurm"
TEXT_KINDS = ("file", "settings", "slurm.conf", "gres.conf", "cgroup.conf")


class Done(NamedTuple):
    status: int
    out: str
    err: str


class FakeMachine(Machine):
    """`granted` confines the caller to these UUIDs, as Slurm would with the default gres.conf.

    `files` maps paths to text (None removes one). `facts` maps (kind, subject) to an answer or an
    exception, and wins over all else. A kind of fact that is not known here is an error.
    """

    def __init__(
        self,
        hardware=REFERENCE,
        *,
        gres=None,
        gres_conf=None,
        slurm_conf=None,
        settings=None,
        env=None,
        title=None,
        granted=None,
        plugins=("generic",),
        files=None,
        facts=None,
    ):
        self.hardware = hardware
        self.env = env or {}
        self.asked = []
        node_line = f"GresTypes=gpu\nNodeName=node01 Gres={hardware.gres() if gres is None else gres}\n"
        self.files = {
            "/etc/slurm/slurm.conf": node_line if slurm_conf is None else slurm_conf,
            "/etc/slurm/gres.conf": hardware.gres_conf() if gres_conf is None else gres_conf,
            "/proc/devices": f"195 nvidia\n{hardware.caps_major} nvidia-caps\n",
            SETTINGS: settings,
        }
        self.device_files = {f"/dev/nvidia{gpu.minor}": os.makedev(195, gpu.minor) for gpu in hardware.gpus}
        for gpu in hardware.gpus:
            for piece in gpu.slices:
                for ci in (None, *(ci.id for ci in piece.cis)):
                    self._add_instance(gpu.minor, piece.gi, ci)
        self.files = {
            path: text for path, text in {**self.files, **(files or {})}.items() if text is not None
        }
        allowed = {path for d in hardware.devices if granted is None or d.uuid in granted for path in d.files}
        self.denied = {path for device in hardware.devices for path in device.files} - allowed
        self.facts = {
            ("hostname", ""): "node01",
            ("stepd", ""): title,
            ("slurmd", ""): None,
            ("slurmd's conf", ""): None,
            ("steps", ""): [],
            ("slurm version", ""): "slurm 22.05.8\n",
            ("slurm.conf complaints", ""): [],
            ("plugins", PLUGINS): list(plugins),
            ("gpu files", ""): sorted(gpu.minor for gpu in hardware.gpus),
            ("affinity", ""): [{"minor": gpu.minor, "cpus": list(gpu.cpus)} for gpu in hardware.gpus],
            ("cores", ""): [{"package": cpu // 56, "cpus": [cpu]} for cpu in range(112)],
            ("closed files", ""): [],
            ("plugstack", ""): {"ours": []},
            ("library", "libnvidia-ml.so"): True,
            **(facts or {}),
        }

    def survey(self, **overrides):
        return DynamicSurvey(self, **overrides)

    def decide(self):
        return decide(self.survey())

    def command(self, *words):
        with mock.patch.object(main, "Machine", return_value=self):
            return command(*words)

    def ask(self, kind, subject, reader, schema):
        self.asked.append((kind, subject))
        answer = self.facts[kind, subject] if (kind, subject) in self.facts else self._derive(kind, subject)
        if isinstance(answer, Exception):
            raise answer
        return answer

    def _derive(self, kind, subject):
        missing = OSError(errno.ENOENT, os.strerror(errno.ENOENT))
        if kind == "variable":
            return self.env.get(subject)
        if kind == "variables":
            return sorted(name for name in self.env if name.startswith(subject))
        if kind in TEXT_KINDS:
            return self.files.get(subject, missing)
        if kind == "changed":
            return 1 if subject in self.files or subject in self.device_files else missing
        if kind == "folder":
            inside = [path for path in [*self.files, *self.device_files] if path.startswith(f"{subject}/")]
            return sorted({path[len(subject) + 1 :].partition("/")[0] for path in inside}) or missing
        if kind == "device":
            return None if subject in self.files else self.device_files.get(subject, missing)
        if kind == "probe":
            if subject in self.device_files:
                return "denied" if subject in self.denied else "reached"
            return "not a device" if subject in self.files else missing
        if kind == "plugins":
            return missing
        if kind == "hook":
            return {"runnable": True, "readable": True, "calls": [os.path.basename(subject)]}
        if kind == "driver":
            return self._inventory()
        if kind == "partitions":
            raise Problem("the driver shows the layout only to root")
        if kind == "grant":
            raise Problem("slurmctld does not answer")
        raise NotImplementedError(f"FakeMachine knows no {kind!r}: give it in facts=")

    def _add_instance(self, minor, gi, ci):
        number = cap_minor(minor, gi, ci)
        self.device_files[cap_file(minor, gi, ci)] = os.makedev(self.hardware.caps_major, number)
        directory = f"/proc/driver/nvidia/capabilities/gpu{minor}/mig/gi{gi}" + (
            "" if ci is None else f"/ci{ci}"
        )
        self.files[f"{directory}/access"] = (
            f"DeviceFileMinor: {number}\nDeviceFileMode: 292\nDeviceFileModify: 1\n"
        )

    def _inventory(self):
        visible = [d for d in self.hardware.devices if d.profile and self.denied.isdisjoint(d.files)]
        gpus = [gpu for gpu in self.hardware.gpus if f"/dev/nvidia{gpu.minor}" not in self.denied]
        return {
            "version": self.hardware.driver,
            "faults": [],
            "gpus": [
                {
                    "index": index,
                    "minor": gpu.minor,
                    "uuid": gpu.uuid,
                    "name": gpu.card.model,
                    "memory_mib": gpu.card.memory_mb,
                    "mig": gpu.mig,
                    "max_slices": max(p.compute for p in gpu.card.profiles) if gpu.mig else 0,
                    "slices": [
                        {
                            "gi": d.gi,
                            "ci": d.ci,
                            "uuid": d.uuid,
                            "profile": d.profile,
                            "memory_mib": d.memory_mb,
                        }
                        for d in visible
                        if d.minor == gpu.minor
                    ],
                }
                for index, gpu in enumerate(gpus)
            ],
        }


def command(*words):
    """Run mig-resolve in this process."""
    out, err = io.StringIO(), io.StringIO()
    with contextlib.redirect_stdout(out), contextlib.redirect_stderr(err):
        status = main.main([str(word) for word in words])
    return Done(status, out.getvalue(), err.getvalue())
