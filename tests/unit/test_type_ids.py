"""tests/cluster/test_check_slurm_conf.py holds the hash to real Slurm."""

from slurm_mig_prolog.slurm.type_ids import collisions, type_id


def test_the_id_of_gpu_is_the_one_that_slurmd_logs():
    assert type_id("gpu") == 7696487


def test_each_name_is_paired_with_the_first_that_has_its_id():
    names = ["2g.48gb", "1g.23gb", "1g.10gb", "2g.48gb", "3g.47gb", "4g.20gb", "1G.10GB"]
    assert collisions(names) == [("2g.48gb", "3g.47gb"), ("1g.23gb", "4g.20gb")]
