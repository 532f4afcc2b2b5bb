"""Which files reslice may write, and what it keeps of them."""

from types import SimpleNamespace

import pytest

from slurm_mig_prolog.admin.gres_conf.render import FileChange
from slurm_mig_prolog.admin.reslice import files
from slurm_mig_prolog.errors import WrongCall
from slurm_mig_prolog.nodemap.survey import Survey
from slurm_mig_prolog.system.machine import Machine


@pytest.fixture
def site(tmp_path):
    def make(gres_conf):
        (tmp_path / "slurm.conf").write_text("NodeName=gpu1")
        (tmp_path / "gres.conf").write_text(gres_conf)
        survey = Survey(Machine(), "gpu1", str(tmp_path / "slurm.conf"))
        return str(tmp_path / "gres.conf"), survey

    return make


def test_only_the_replaced_lines_and_their_gpus_comments_change(site):
    path, survey = site(
        "# Ask Operations first\nAutoDetect=off\n"
        "# GPU 0 MIG 0 /proc/driver/nvidia/capabilities/gpu0/mig/gi1/access\n"
        "Name=gpu Type=old \\\n  File=/dev/nvidia0\nName=nic Count=2\nName=gpu Type=old File=/dev/nvidia1"
    )
    assert files.why_not_own_gres_conf(path, survey) is None
    changes = [FileChange(f"{path}:4", ["old"], ["new 1", "new 2"]), FileChange(path, [], ["new 3"])]
    assert files.edited_gres_conf(path, changes, {0}) == (
        "# Ask Operations first\nAutoDetect=off\nnew 1\nnew 2\nName=nic Count=2\n"
        "Name=gpu Type=old File=/dev/nvidia1\nnew 3\n"
    )


def test_a_file_with_another_nodes_line_is_shared(site):
    path, survey = site("NodeName=gpu1 Name=gpu File=/dev/nvidia0\nNodeName=gpu2 Name=gpu File=/dev/nvidia0")
    assert files.why_not_own_gres_conf(path, survey) == "it is shared: line 2 names other nodes"


def test_slurm_conf_is_never_taken_for_gres_conf(site):
    _, survey = site("")
    assert survey.slurm_conf.node("gpu1")
    with pytest.raises(WrongCall, match="slurmd does not read"):
        files.why_not_own_gres_conf(survey.conf_path, survey)


def test_the_included_file_is_the_one_to_name(site, tmp_path):
    (tmp_path / "own.conf").write_text("Name=gpu File=/dev/nvidia0")
    path, survey = site(f"Include {tmp_path}/own.conf")
    assert files.why_not_own_gres_conf(str(tmp_path / "own.conf"), survey) is None
    with pytest.raises(WrongCall, match=r"GPUs are in .*own\.conf"):
        files.why_not_own_gres_conf(path, survey)


@pytest.mark.parametrize(
    ("path", "shared"),
    [
        ("/site/gres.conf", True),
        ("/site/gpu10/gres.conf", True),
        ("/site/gpu1/gres.conf", False),
        ("/sites/x", False),
    ],
)
def test_a_file_on_nfs_is_shared_unless_its_path_names_the_node(mocker, path, shared):
    mounts = [
        SimpleNamespace(mountpoint="/", fstype="ext4"),
        SimpleNamespace(mountpoint="/site", fstype="nfs4"),
    ]
    mocker.patch("psutil.disk_partitions", return_value=mounts)
    assert bool(files.why_unwritable(path, "gpu1")) == shared


def test_slurmds_options_keep_all_but_their_gpus(tmp_path):
    text = "# Gres=gpu:1\nSLURMD_OPTIONS=\"-Z --conf 'Gres={},nic:2 Feature=a'\"\n"
    (tmp_path / "slurmd").write_text(text.format("gpu:old:7"))
    assert files.with_gres_option(str(tmp_path / "slurmd"), {"new": 2}) == text.format("gpu:new:2")
