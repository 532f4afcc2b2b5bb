"""The weights and budgets of dynamic slices. The placements are NVIDIA's, from the test node's cards."""

import functools

import pytest
from testnode.cards import A30, H100_80, H200

from slurm_mig_prolog.dynamic.geometry import derive_geometry
from slurm_mig_prolog.errors import Problem
from slurm_mig_prolog.nvidia.partitions import Profile

CARDS = {
    "H100": H100_80.profiles,
    "H200": H200.profiles,
    "A30": A30.profiles,
    # Drivers before 525 have no 1g profile with double memory.
    "H100 with five sizes": tuple(p for p in H100_80.profiles if p.name != "1g.20gb"),
}


@functools.cache
def geometry_of(card):
    return derive_geometry(
        Profile(p.name, p.id, p.compute, len(p.starts), p.size, list(p.starts)) for p in CARDS[card]
    )


def first_unplaceable_job(card, with_pads):
    """Walk every state that jobs can reach by starting and ending in any order.

    A pad is set only when a job ends, since Slurm can start more jobs before the first one's Prolog runs.
    """
    geometry, profiles = geometry_of(card), {p.name: p for p in CARDS[card]}

    def units(size, start):
        return set(range(start, start + profiles[size.profile].size))

    def used(jobs):
        return sum(1 << unit for job in jobs for unit in units(*job))

    def held(jobs):
        return sum(size.shards for size, _ in jobs)

    def padded(jobs):
        return jobs, geometry.pad(used(jobs), held(jobs)) if with_pads else 0

    seen, todo = set(), [(frozenset(), 0)]
    while todo:
        jobs, pad = state = todo.pop()
        if state in seen:
            continue
        seen.add(state)
        todo += [padded(jobs - {job}) for job in jobs]
        for size in geometry.sizes:
            if held(jobs) + pad + size.shards <= geometry.shards:
                start = geometry.best_start(size, used(jobs))
                if start not in profiles[size.profile].starts or any(
                    units(size, start) & units(*j) for j in jobs
                ):
                    return size.profile, jobs
                more = jobs | {(size, start)}
                assert sum(profiles[size.profile].compute for size, _ in more) <= CARDS[card][-1].compute
                todo += [(more, pad), padded(more)]
    assert len(seen) > 20
    return None


@pytest.mark.parametrize("card", CARDS)
def test_slurm_can_never_start_a_job_that_cannot_be_placed(card):
    assert first_unplaceable_job(card, with_pads=True) is None


@pytest.mark.parametrize("card", ["H100", "A30"])
def test_without_pads_it_can(card):
    assert first_unplaceable_job(card, with_pads=False)


def test_every_plain_profile_is_a_size():
    assert [size.profile for size in geometry_of("A30").sizes] == ["1g.6gb", "2g.12gb", "4g.24gb"]


@pytest.mark.parametrize(
    "slices",
    [
        {"1g.10gb": 7},
        {"1g.20gb": 4},
        {"2g.20gb": 3, "1g.10gb": 1},
        {"3g.40gb": 2},
        {"4g.40gb": 1, "3g.40gb": 1},
        {"4g.40gb": 1, "2g.20gb": 1, "1g.10gb": 1},
        {"7g.80gb": 1},
    ],
    ids=str,
)
def test_the_usual_layouts_fit_into_the_shards(slices):
    geometry = geometry_of("H100")
    assert sum(size.shards * slices.get(size.profile, 0) for size in geometry.sizes) <= geometry.shards


def test_an_empty_gpu_needs_no_pad():
    assert [geometry_of(card).pad(used=0, held=0) for card in CARDS] == [0] * len(CARDS)


def test_a_card_without_plain_profiles_is_refused():
    with pytest.raises(Problem, match="cannot be counted in shards"):
        derive_geometry([Profile("1g.10gb+me", 20, 1, 1, 1, [0])])
