"""JobFiles: what mig-prolog leaves for jobstats and dcgm-exporter."""

import pytest
from testnode import FIFTY_SIX, SETTINGS, Gpu, Hardware, Slice, wait_until
from watching import AUTODETECTED, FORGED_NAME, LARGE_SLICE, ON_SMALL, PAIR, SHARDED, SMALL_SLICE, WHOLE_GPU

pytestmark = pytest.mark.any_slurm

JOBSTATS, DCGM = "/run/gpustat", "/run/dcgm/jobs"
BOTH = f"jobstats,dcgm:{DCGM}"
SMALL_GRES = "--gres=gpu:H100_1g.10gb:1"
newest = pytest.mark.parametrize("slurm", ["24.11"])


def files(cluster, directory):
    return {file.name: file.read_text() for file in cluster.path(directory).glob("*")}


def finish(cluster, job):
    job.release()
    job.wait()
    wait_until(lambda: not cluster.run("squeue -ht COMPLETING").stdout, "the Epilog")


def hook(cluster, context, job_id):
    """mig-prolog as slurmd starts it."""
    variables = f"SLURM_JOB_ID={job_id} SLURM_JOB_GPUS=0 SLURM_SCRIPT_CONTEXT={context}_slurmd"
    return f"env -i {variables} SLURMD_NODENAME=node01 /opt/mig/bin/mig-prolog"


@pytest.fixture
def exporting(shared, slurm):
    def take(confinement="none", setting=BOTH, **options):
        cluster = shared(slurm, confinement, **(options or ON_SMALL))
        cluster.settings(JobFiles=setting)
        return cluster

    return take


def test_each_device_names_its_job_until_that_job_ends(exporting):
    cluster = exporting("v2")
    first = cluster.hold("--gres=gpu:H100_1g.10gb:1,gpu:H100:1")
    second = cluster.hold("--gres=gpu:H100_3g.40gb:1", user="other")
    assert first.held()[0].reachable == {SMALL_SLICE, WHOLE_GPU}
    assert files(cluster, DCGM) == {"0.9": f"{first.id}\n", "1": f"{first.id}\n", "0.2": f"{second.id}\n"}
    assert files(cluster, JOBSTATS) == {
        **dict.fromkeys([SMALL_SLICE, WHOLE_GPU, "1"], f"{first.id} 1000\n"),
        LARGE_SLICE: f"{second.id} 1001\n",
    }
    cluster.run(f"cat {DCGM}/* {JOBSTATS}/*", user="other", check=True)
    finish(cluster, first)
    assert (list(files(cluster, DCGM)), list(files(cluster, JOBSTATS))) == (["0.2"], [LARGE_SLICE])


def test_jobs_on_shards_share_a_file_even_on_a_node_without_mig(exporting):
    cluster = exporting(**SHARDED)
    first, second = cluster.hold("--gres=shard:1"), cluster.hold("--gres=shard:2", user="other")
    assert files(cluster, DCGM) == {"1": f"{first.id}\n{second.id}\n"}
    assert files(cluster, JOBSTATS)[PAIR.uuids[1]] == f"{second.id} 1001\n"
    finish(cluster, second)
    assert files(cluster, DCGM) == {"1": f"{first.id}\n"}
    assert files(cluster, JOBSTATS)[PAIR.uuids[1]] == f"{first.id} 1000\n"


@newest
def test_prologs_and_epilogs_that_race_lose_no_entry(exporting):
    cluster = exporting(**SHARDED)
    cluster.sbatch("--gres=shard:1", "--array=1-4", script="hold")
    ids = wait_until(lambda: len(found := files(cluster, DCGM).get("1", "").split()) == 4 and found)
    for ending, starting in ((ids[:2], ids[2:]), (ids[2:], ids[:2])):
        hooks = [hook(cluster, "epilog", job) for job in ending] + [
            hook(cluster, "prolog", j) for j in starting
        ]
        cluster.run(" & ".join([*hooks, "wait"]))
        assert sorted(files(cluster, DCGM)["1"].split()) == sorted(starting)


@newest
def test_the_epilog_needs_no_slurmctld_driver_or_setting(boot, slurm):
    cluster = boot(slurm, **ON_SMALL, files={SETTINGS: f"JobFiles={BOTH}\n"})
    job = cluster.hold(SMALL_GRES)
    assert list(files(cluster, DCGM)) == ["0.9"]
    cluster.stop_slurmctld()
    cluster.driver.hang()
    cluster.remove(SETTINGS)
    cluster.run(hook(cluster, "epilog", job.id), check=True)
    assert files(cluster, DCGM) == files(cluster, JOBSTATS) == {}

    cluster.driver.heal()
    cluster.settings(JobFiles=BOTH, Timeout=1)
    cluster.run(hook(cluster, "prolog", job.id), check=True)
    assert f"job={job.id} has no job files: squeue had no answer" in cluster.syslog.lines("mig-prolog")[-1]


@newest
def test_the_next_prolog_sweeps_up_only_after_ended_jobs(exporting):
    cluster = exporting()
    missed = cluster.hold("--gres=gpu:H100_3g.40gb:1")
    running = cluster.hold()
    cluster.run(f"cp /run/slurm-mig-prolog/job-{missed.id}.files /tmp/claim", check=True)
    finish(cluster, missed)
    litter = {"0.2": missed.id, "7.1": 424242, "7.2": running.id, "7.3": "not ours", "notes": 424242}
    cluster.run(f"mv /tmp/claim /run/slurm-mig-prolog/job-{missed.id}.files", check=True)
    cluster.run("; ".join(f"echo {text} > {DCGM}/{name}" for name, text in litter.items()), check=True)
    cluster.hold(SMALL_GRES)
    left = sorted(files(cluster, DCGM))
    cluster.run(f"rm -f {DCGM}/7.* {DCGM}/notes")
    assert left == ["0.9", "7.2", "7.3", "notes"]


def test_a_job_name_that_imitates_a_record_claims_no_file(exporting):
    cluster = exporting()
    job = cluster.hold("--gres=gpu:H100_3g.40gb:1", f"--job-name={FORGED_NAME}")
    assert files(cluster, DCGM) == files(cluster, JOBSTATS) == {}
    assert f"twice for job {job.id}" in cluster.syslog.lines("mig-prolog")[-1]


@newest
@pytest.mark.parametrize("trap", ["mkdir /tmp/trap", "ln -s /etc /tmp/trap"])
def test_a_directory_that_a_user_made_is_not_written_to(exporting, trap):
    cluster = exporting(setting="dcgm:/tmp/trap,jobstats")
    cluster.run(f"rm -rf /tmp/trap; {trap}", user="user", check=True)
    cluster.hold(SMALL_GRES)
    assert (cluster.path("/tmp/trap/0.9").exists(), list(files(cluster, JOBSTATS))) == (False, [SMALL_SLICE])
    assert "a user other than root can change /tmp/trap" in cluster.syslog.lines("mig-prolog")[-1]


@newest
def test_a_confined_prolog_still_gives_the_exporters_gpu_index(boot, slurm):
    cluster = boot(slurm, "v2", **ON_SMALL, slurm_conf="PrologFlags=RunInJob\nProctrackType=proctrack/cgroup")
    cluster.settings(JobFiles=BOTH)
    job = cluster.hold("--gres=gpu:H100:1")
    assert files(cluster, DCGM) == {"1": f"{job.id}\n"}
    finish(cluster, job)
    assert files(cluster, DCGM) == {}


@newest
def test_a_driver_without_slice_uuids_gets_numbered_files(exporting):
    cluster = exporting(hardware=Hardware([Gpu(slices=[Slice("1g.10gb", 9)])], "450.80.02"), hooks="all")
    job = cluster.hold("--gres=gpu:1")
    assert files(cluster, JOBSTATS) == {"0.9": f"{job.id} 1000\n"}


@newest
def test_under_autodetect_no_file_is_guessed(exporting):
    cluster = exporting("v2", **AUTODETECTED)
    cluster.hold("--gres=gpu:1")
    assert files(cluster, DCGM) == {}
    assert "have no known indices" in cluster.syslog.lines("mig-prolog")[-1]


@newest
def test_a_job_of_56_tasks_starts_the_driver_once(exporting):
    cluster = exporting("v2", hardware=FIFTY_SIX, hooks="all")
    tasks = cluster.srun("-n56", "--gres=gpu:56", command=f"[ $SLURM_PROCID != 0 ] || ls {JOBSTATS}")
    assert sorted(tasks.stdout.split()) == sorted(FIFTY_SIX.uuids)
    assert cluster.driver.initialisations == 1
