"""Real Apptainer, run by an ordinary user in a job."""

import pytest
from testnode import REFERENCE_TABLE as TABLE
from testnode import programs

pytestmark = pytest.mark.parametrize("slurm", ["22.05"])

EXEC = f"{programs.APPTAINER}/bin/apptainer --silent exec --bind /home/.probes"
ALSO = "APPTAINERENV_CUDA_VISIBLE_DEVICES"
# The real one needs a real driver. Apptainer runs it only if root owns it.
CLI = "/tmp/nvccli/nvidia-container-cli"


@pytest.fixture
def job(site):
    if reason := programs.why_no_apptainer():
        pytest.skip(reason)
    make_image(site)
    return lambda script: site.srun("-wnode01", "--gres=gpu:H100_2g.20gb:1", command=script)


def make_image(site):
    files = "/bin/sh /lib*/ld-*.so* /lib/*/libc.so.6 /usr/local/bin/probe"
    directories = "usr/bin,dev,proc,sys,tmp,var/tmp,home/.probes,home/user"
    site.run(f"mkdir -p image/{{{directories}}}; cp -L --parents {files} image", user="user", check=True)


def test_a_container_inherits_its_slice_unless_the_environment_is_cleaned(job):
    plain, clean = job(f"{EXEC} --nv image probe; {EXEC} --nv --cleanenv image probe")
    assert (plain.devices, plain.reachable, clean.devices) == (TABLE[8:9], {TABLE[8]}, ())


def test_an_unconfined_task_with_one_slice_keeps_it_under_cleanenv(job, shared, slurm):
    loose = shared(slurm, "none", hooks="all", binds={programs.APPTAINER: programs.apptainer()})
    make_image(loose)
    clean = f"{EXEC.replace('--silent', '')} --nv --cleanenv image probe"
    tasks = loose.sbatch("--gres=gpu:H100_2g.20gb:1", script=f"{clean}; srun --gres=none {clean}").wait()
    assert sorted(task.devices for task in tasks) == [(), TABLE[8:9]]
    assert "VISIBLE_DEVICES" not in tasks.stdout + tasks.stderr


def test_also_export_passes_cleanenv_and_beats_a_later_value(site, job):
    site.settings(AlsoExport=ALSO)
    tasks = job(f"""
        {EXEC} --nv --cleanenv image probe
        CUDA_VISIBLE_DEVICES=later {EXEC} image probe
        {EXEC} --env CUDA_VISIBLE_DEVICES=asked image probe
    """)
    assert [task.devices for task in tasks] == [TABLE[8:9], TABLE[8:9], ("asked",)]


def test_nvccli_is_asked_for_the_slice_by_its_uuid(site, job):
    site.write(CLI, '#!/bin/sh\nprintf "%s\\n" "$@" | grep ^--device= >> /home/.probes/asked || true\n')
    script = f"""
        export PATH={CLI.rpartition("/")[0]}:$PATH
        : > /home/.probes/asked
        {EXEC} --nv --nvccli image probe
        {EXEC} --nv --nvccli --contain image probe
        cat /home/.probes/asked
    """
    assert job(script).stdout == "--device=all\n"
    site.settings(AlsoExport="NVIDIA_VISIBLE_DEVICES", Format="index")
    assert job(script).stdout == f"--device={TABLE[8]}\n" * 2
