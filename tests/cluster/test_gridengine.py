"""contrib/gridengine/mig-starter under Debian's Grid Engine, which has no RSMAP: qsub -v plays the grant."""

import json
from pathlib import Path

import pytest
from testnode import PROBE, REFERENCE, SETTINGS, Nvml
from testnode.gridengine import EPILOG, GridEngine

STARTER = "/usr/local/sbin/mig-starter"
SOURCE = Path(__file__).parents[2] / "contrib/gridengine/mig-starter"
SHOW_CALL = "tr '\\0' '|' < /proc/$$/cmdline | sed 's/scripts.[0-9]*//; s/ |$/|/';"


@pytest.fixture(scope="module")
def running(needs_node):
    scripts = {"/home/user/job.sh": f"#!/bin/sh\n{SHOW_CALL}\n"}
    with GridEngine(files={STARTER: SOURCE.read_text(), **scripts}) as host:
        yield host


@pytest.fixture
def host(running):
    running.queue(starter_method=STARTER, shell_start_mode="posix_compliant", epilog=EPILOG)
    yield running
    running.driver.heal()
    running.remove(SETTINGS)


def ids(host):
    (gpu,) = json.loads(host.run("mig-resolve gridengine rsmap --json", check=True).stdout)["complexes"]
    return {device["uuid"]: device["id"] for device in gpu["devices"]}


def printing(host, *variables):
    """Submit a job that prints its CUDA_VISIBLE_DEVICES."""
    options = [word for variable in variables for word in ("-v", variable)]
    return host.qsub(*options, "-b", "y", "echo ${CUDA_VISIBLE_DEVICES-unset}")


def test_each_id_of_the_map_gives_its_own_slice(host):
    named = ids(host)
    one, two = REFERENCE.uuids[3], REFERENCE.uuids[12]
    jobs = [
        printing(host, f"SGE_HGR_gpu={named[one]}"),
        printing(host, f"SGE_HGR_h100={named[two]} {one} {one}"),
    ]
    assert len(set(named.values())) == 14
    assert [job() for job in jobs] == [(0, f"{one}\n"), (0, f"{two},{one}\n")]


def test_a_script_can_copy_its_grant_and_passes_it_to_no_other_job(host):
    named, (one, two) = ids(host), REFERENCE.uuids[3:5]
    script = "export CUDA_VISIBLE_DEVICES=$SGE_HGR_gpu; printenv CUDA_VISIBLE_DEVICES"
    job = host.qsub("-v", f"SGE_HGR_gpu={named[one]} {named[two]}", "-b", "y", script)
    assert job() == (0, f"{one},{two}\n")

    # What qsub -V would pass on from a job with one slice.
    _, output = host.qsub("-v", f"SGE_HGR_gpu={named[one]}", "-b", "y", "env | grep '^MIG_\\|MIG-[0-9a-f]'")()
    inherited = [line for line in output.splitlines() if not line.startswith("SGE_HGR_gpu=")]
    show = ["-b", "y", "env | grep 'MIG-[0-9a-f]' | cut -d= -f1 | sort | xargs"]
    options = [word for line in inherited for word in ("-v", line)]
    without_gpu = host.qsub(*options, "-v", f"SGE_HGR_gpu={one}", *show)
    with_two = host.qsub(*options, "-v", f"SGE_HGR_gpu={named[one]} {named[two]}", *show)
    assert without_gpu() == (0, "\n")
    assert with_two() == (0, "CUDA_VISIBLE_DEVICES MIG_RESOLVE_EXPORTED SGE_HGR_gpu\n")


def test_an_unknown_id_ends_the_job_and_leaves_the_queue_working(host):
    status, output = printing(host, "SGE_HGR_gpu_1g.10gb=A100")()
    assert status == 1
    assert output.startswith('mig-resolve: "A100" in SGE_HGR_gpu_1g.10gb names no device')
    assert output.count("\n") == 1
    assert host.run("qstat -f -qs E").stdout == ""


def test_a_broken_driver_stops_gpu_jobs_alone(host):
    host.driver.fail("*", Nvml.UNKNOWN)
    jobs = [
        printing(host),
        printing(host, "SGE_HGR_matlab=seat1", "SGE_HGR_gpu_mem=8G"),
        printing(host, f"SGE_HGR_gpu={REFERENCE.uuids[0]}"),
    ]
    cpu, licensed, gpu = (job() for job in jobs)
    assert (cpu, licensed, gpu[0]) == ((0, "unset\n"), (0, "unset\n"), 1)


def test_the_job_gets_its_environment_intact(host):
    host.write(SETTINGS, "AlsoExport=NVIDIA_VISIBLE_DEVICES\n")
    host.write("/home/user/trap/argparse.py", "raise SystemExit('the job\\'s module')\n")
    host.write("/home/user/trap/env.sh", "#!/bin/sh\necho BASH_ENV ran\n")
    env = {
        "SGE_HGR_gpu": REFERENCE.uuids[5],
        "PYTHONPATH": "/home/user/trap",
        "PYTHONHOME": "/nowhere",
        "BASH_ENV": "/home/user/trap/env.sh",
        "BASH_FUNC_module%%": "() { echo loaded; }",
        "LANG": "C",
        "PATH": "/nowhere",
        "entry": "mine",
        "odd.name": "a  b",
    }

    def environment():
        options = [word for name, value in env.items() for word in ("-v", f"{name}={value}")]
        status, output = host.qsub(*options, "-b", "y", "-shell", "no", PROBE)()
        assert (status, output.count("\n")) == (0, 1)
        entries = host.read(output.strip().removeprefix("probe:")).split("\0")[3:]
        return dict(entry.split("=", 1) for entry in entries)

    bound = environment()
    host.queue(starter_method="NONE")
    plain = environment()
    # Grid Engine puts the job's own TMPDIR first.
    assert bound.pop("PATH").endswith(":/nowhere")
    assert env.items() - plain.items() == {("PATH", "/nowhere")}
    del plain["PATH"]
    per_job = {"JOB_ID", "SGE_JOB_SPOOL_DIR", "SGE_STDERR_PATH", "SGE_STDOUT_PATH", "TMP", "TMPDIR"}
    changed = {name for name, _ in bound.items() ^ plain.items() if not name.startswith("SGE_STARTER_")}
    assert changed - per_job - {"PWD", "SHLVL", "_"} == {
        *(f"{prefix}CUDA_VISIBLE_DEVICES" for prefix in ("", "APPTAINERENV_", "SINGULARITYENV_")),
        "NVIDIA_VISIBLE_DEVICES",
        "MIG_RESOLVE_EXPORTED",
        "MIG_RESOLVE_JOB",
    }
    assert bound["CUDA_VISIBLE_DEVICES"] == bound["NVIDIA_VISIBLE_DEVICES"] == REFERENCE.uuids[5]


@pytest.mark.parametrize("mode", ["posix_compliant", "unix_behavior", "script_from_stdin"])
def test_a_job_starts_as_it_would_without_the_starter(host, mode):
    calls = [["job.sh", "a b", "c"], ["-S", "/bin/dash", "job.sh"]]
    if mode != "script_from_stdin":
        calls += [
            ["-b", "y", SHOW_CALL, "echo", "a  b;", "exit", "3"],
            ["-b", "y", "-shell", "no", "/bin/echo", "a  b", "$HOME"],
        ]

    def results(starter):
        host.queue(starter_method=starter, shell_start_mode=mode)
        return [job() for job in [host.qsub(*call) for call in calls]]

    expected = results("NONE")
    assert "|a b|c|" in expected[0][1]
    assert results(STARTER) == expected


def test_a_command_under_qrsh_is_bound(host):
    # Here an epilog after a qrsh job leaves the queue in error, with or without a starter.
    host.queue(epilog="NONE")
    grant = f"SGE_HGR_gpu={REFERENCE.uuids[4]}"
    done = host.run(["qrsh", "-now", "n", "-v", grant, "echo $0 $CUDA_VISIBLE_DEVICES; exit 3"], user="user")
    assert (done.returncode, done.stdout) == (3, f"bash {REFERENCE.uuids[4]}\n")


def test_a_snapshot_replays_the_map_and_the_grant(host):
    env = {"SGE_HGR_gpu": ids(host)[REFERENCE.uuids[8]]}
    host.run("mig-resolve snapshot > /tmp/host.json", env=env, check=True)
    live = host.run("mig-resolve gridengine rsmap", check=True).stdout
    host.driver.fail("*", Nvml.UNKNOWN)
    assert host.run("mig-resolve --snapshot /tmp/host.json gridengine rsmap").stdout == live
    assert host.run("mig-resolve --snapshot /tmp/host.json").stdout == f"{REFERENCE.uuids[8]}\n"
