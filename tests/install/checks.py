"""What must hold after every way of installing."""

import json
import shlex

from references import subcommands, walk, whole_parser
from testnode import Gpu, Hardware, Slice

from slurm_mig_prolog import __version__

from .builds import OFFLINE, is_executable, tracked
from .json_fields import undocumented

# One Type to a device, so that Slurm's order is the hardware's.
HARDWARE = Hardware([Gpu(minor=0, slices=[Slice("3g.40gb"), Slice("2g.20gb")])])
FIRST, SECOND = HARDWARE.devices
NO_SYSTEMD = ("--stop-slurmd=true", "--start-slurmd=true")


def install(cluster, script):
    return cluster.run(["bash", "-ec", script], env=OFFLINE, check=True, timeout=240)


def assert_works(cluster, directory):
    """Both hooks bind a job, and the mig-resolve in `directory` serves a user with libraries of their own."""
    cluster.start()
    resolve = f"{directory}/mig-resolve"
    for name in ("pynvml", "psutil", "rich", "yaml"):
        cluster.write(f"/home/user/own/{name}.py", "raise SystemExit('the wrong library')\n")
    own = {"PYTHONPATH": "/home/user/own"}

    script = f"probe; test -s /run/slurm-mig-prolog/node-map.sh; {shlex.quote(resolve)}"
    tasks = cluster.srun(f"--gres=gpu:{SECOND.type}:1", command=script, env=own)
    assert [task.devices for task in tasks] == [(SECOND.uuid,)]
    assert tasks.stdout == f"{SECOND.uuid}\n"
    assert not list(cluster.path("/run/slurm-mig-prolog").glob("job-*"))

    assert_hook_binds(cluster, directory)

    # Only a terminal brings in rich.
    terminal = ["script", "-qec", f"{shlex.quote(resolve)} list", "/dev/null"]
    table = cluster.run(terminal, user="user", env={"COLUMNS": "200", **own}, check=True).stdout
    assert FIRST.uuid in table


def assert_every_command_works(cluster, directory):
    """They need libraries and driver calls that binding a job does not. Their JSON is as in the manual."""
    reports = {}

    def run(command, *arguments, status=0):
        done = cluster.run([f"{directory}/mig-resolve", *command.split(), *arguments, "--json"])
        assert done.returncode == status, done
        reports.setdefault(command, []).append(json.loads(done.stdout))
        return reports[command][-1]

    assert run("", "--version") == {
        "version": __version__,
        "slurm_version": cluster.run("sinfo --version").stdout.split()[-1],
        "driver_version": HARDWARE.driver,
    }
    assert run("", "1")["uuids"] == [SECOND.uuid]
    assert run("explain", "1")["devices"][0]["uuid"] == SECOND.uuid
    in_a_job = cluster.srun("--gres=gpu:1", command=[f"{directory}/mig-resolve", "explain", "--json"])
    reports["explain"].append(json.loads(in_a_job.stdout))
    in_a_job = cluster.srun("--gres=gpu:1", command=[f"{directory}/mig-resolve", "jobs", "--json"])
    reports["jobs"] = [json.loads(in_a_job.stdout)]
    assert run("selftest")["passed"]
    assert run("avail")["types"][0]["total"] == 1
    with cluster.driver.process_on(FIRST.uuid, 100) as pid:
        assert [process["pid"] for process in run("jobs", status=1)["devices"][0]["processes"]] == [pid]
    assert [device["uuid"] for device in run("list")["devices"]] == [FIRST.uuid, SECOND.uuid]
    assert run("gres-conf")["nodes"][0]["gres"] == HARDWARE.gres()
    assert "no-isolation" in [finding["rule"] for finding in run("check", status=1)["findings"]]
    assert len(run("gridengine rsmap")["complexes"][0]["devices"]) == 2
    assert run("check", "--rules")["rules"]
    assert run("gres-conf", "--diff", "--type=new_{profile}", status=1)["changes"]
    assert run("make-caps")["created"] == []
    assert run("layout save")["kept"] is None
    assert run("layout show")["matches"]
    assert run("reslice", "/etc/mig-resolve/layout.yaml", "--dry-run")["result"] == "unchanged"
    assert run("setup", "/etc/mig-resolve/layout.yaml")["result"] == "unchanged"
    assert run("layout profiles")["gpus"][0]["profiles"]
    assert run("layout apply", "--rebuild")["gres_conf_matches"]
    assert not run("make-caps")["withheld"]

    run("layout save", "/root/old.yaml")
    cluster.write("/root/new.yaml", "version: 1\ngpus: [{gpu: all, slices: {1g.10gb: 2}}]\n")
    assert run("reslice", "/root/new.yaml", "--dry-run", *NO_SYSTEMD)["result"] == "planned"
    cluster.write("/root/report.json", json.dumps(reports["reslice"]))
    assert run("merge", "/root/report.json")["changed"] == []
    assert not run("layout show", "/root/new.yaml", status=1)["matches"]
    cluster.run("scontrol update NodeName=node01 State=DRAIN Reason=layouts", check=True)
    for file, profiles in (("new", ["1g.10gb", "1g.10gb"]), ("old", ["2g.20gb", "3g.40gb"])):
        run("layout apply", f"/root/{file}.yaml")
        assert sorted(device.profile for device in cluster.hardware.devices) == profiles
    cluster.run("scontrol update NodeName=node01 State=RESUME", check=True)

    assert "pip install highspy" in cluster.run([f"{directory}/mig-resolve", "layout", "advise"]).stderr

    commands = {name for name, parser in walk(whole_parser()) if not subcommands(parser)}
    without_report = {"exec", "snapshot", "gridengine", "layout advise"}
    assert set(reports) == {"", "gridengine rsmap", *commands} - without_report
    assert undocumented(reports) == {}


def assert_hook_binds(node, directory):
    """With no job's map, so that the TaskProlog must find pynvml too."""
    task = {"SLURM_GPUS_ON_NODE": "1", "SLURM_JOB_ID": "99", "SLURM_STEP_GPUS": "1"}
    hook = node.run([f"{directory}/mig-task-prolog"], user="user", env=task, check=True)
    assert f"export CUDA_VISIBLE_DEVICES={SECOND.uuid}\n" in hook.stdout


def assert_holds_contrib(node, share):
    directory = node.path(f"{share}/slurm-mig-prolog")
    files = [file for file in directory.rglob("*") if file.is_file() and "__pycache__" not in file.parts]
    modes = {str(file.relative_to(directory)): file.stat().st_mode & 0o777 for file in files}
    assert modes == {name: 0o755 if is_executable(name) else 0o644 for name in tracked("contrib")}
