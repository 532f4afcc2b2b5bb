"""layout advise, from snapshots and a file of jobs."""

import json
import os
import random
import sys
from collections import Counter
from functools import cache
from itertools import product
from pathlib import Path

import pytest
import yaml
from install.json_fields import undocumented
from testnode import A30, A100_40, H100_80, H100_NVL, H200, REFERENCE, V100, Ci, Gpu, Hardware, Slice
from workloads import HEADER, Job, random_jobs, sacct_text, served, snapshot_text

from .fakes import command

CHECKOUT = Path(__file__).parents[2]
HOUR = 3600
SMALL, MEDIUM, LARGE = "H100_1g.10gb", "H100_3g.40gb", "H100"
# From Slurm 22.05, 24.11 and 26.05 on the test node. 22.05 gives a start to a job that never ran.
REAL_SACCT = Path(__file__).with_name("sacct.txt").read_text()


def gpu(*profiles, card=H100_80):
    return Gpu(card=card, slices=[Slice(profile) for profile in profiles])


def burst(kind, count, **fields):
    return [Job(kind, 0, HOUR, **fields)] * count


HALVES = gpu("3g.40gb", "3g.40gb")
ONE_SMALL = gpu("1g.10gb", "3g.40gb")


@pytest.fixture
def advise(tmp_path):
    """advise(each node's GPUs or snapshot, jobs or their text, options): the JSON, or the whole result."""

    def run(nodes, jobs, *words, as_json=True, **snapshot):
        paths = [tmp_path / f"node{number:02}.json" for number in range(1, len(nodes) + 1)]
        for path, gpus in zip(paths, nodes):
            if not isinstance(gpus, str):
                hardware = gpus if isinstance(gpus, Hardware) else Hardware(gpus)
                gpus = snapshot_text(hardware, path.stem, **snapshot)
            path.write_text(gpus)
        (tmp_path / "jobs").write_text(jobs if isinstance(jobs, str) else sacct_text(jobs))
        words = [*paths, "--sacct", tmp_path / "jobs", "--output", tmp_path / "new", *words]
        done = command("layout", "advise", *words, *["--json"] * as_json)
        assert not as_json or (done.status, done.err) == (0, "")
        return json.loads(done.out) if as_json else done

    return run


def written(tmp_path, node="node01"):
    """The slices of each GPU that a node's file names."""
    entries = yaml.safe_load((tmp_path / f"new/{node}.yaml").read_text())["gpus"]
    return [entry.get("slices", {"whole": 1}) for entry in entries]


@cache
def full_cards(card, profiles):
    """By the test node's own table of placements. A slice more never hurts, so full cards are enough."""

    def fits(counts):
        try:
            return Hardware([gpu(*Counter(dict(zip(profiles, counts))).elements(), card=card)])
        except ValueError:
            return False

    limits = [range(len(card.profile(name).starts) + 1) for name in profiles]
    found = list(filter(fits, product(*limits)))
    full = [a for a in found if not any(a != b and all(map(int.__le__, a, b)) for b in found)]
    return [list(Counter(dict(zip(profiles, counts))).elements()) for counts in full] + [[]]


def types_on(cards, fillings):
    return Counter(
        kind
        for card, profiles in zip(cards, fillings)
        for kind in [f"{card.type}_{name}" for name in profiles] or [card.type]
    )


@pytest.mark.parametrize("seed", range(int(os.environ.get("ADVICE_CASES", "12"))))
def test_the_advice_is_what_brute_force_finds(advise, tmp_path, mocker, seed):
    rng = random.Random(seed)
    if seed % 2:  # The search of large cases, which replays only some numbers of slices.
        mocker.patch("slurm_mig_prolog.admin.advise.demand._FEW_STARTS", 0)
    nodes = rng.choice(
        [
            [[H100_80] * 3],
            [[H100_80] * 2] * 2,
            [[A100_40]] * 4,
            [[A100_40] * 2, [A30] * 2],
            [[H100_80, A30], [A30, H100_80]],
        ]
    )
    profiles = {
        card: tuple(rng.sample([one.name for one in card.profiles if "+" not in one.name], 3))
        for card in dict.fromkeys(card for cards in nodes for card in cards)
    }
    choices = [list(product(*(full_cards(card, profiles[card]) for card in cards))) for cards in nodes]
    now = list(map(rng.choice, choices))
    today = list(map(types_on, nodes, now))
    jobs = {}
    for kind, count in sum(today, Counter()).items():
        widths = (1, 1, 1, rng.randint(1, max(own[kind] for own in today)))
        jobs[kind] = random_jobs(rng, kind, 40, count * rng.choice([0.1, 0.5, 2]), days=2, widths=widths)
    largest = {kind: max(job.slices for job in own) for kind, own in jobs.items()}

    @cache
    def wait_of(kind, count):
        return sum(job.wait for job in served(jobs[kind], count))

    def rate(layout):
        """The mean wait, and the number of changed nodes."""
        if any(max(own[kind] for own in layout) < largest[kind] for kind in jobs):
            return float("inf"), 0
        total = sum(wait_of(kind, sum(own[kind] for own in layout)) for kind in jobs)
        return total / (40 * len(jobs)), sum(new != old for new, old in zip(layout, today))

    hardware = [[gpu(*one, card=card) for card, one in zip(*pair)] for pair in zip(nodes, now)]
    report = advise(hardware, [job for own in jobs.values() for job in own])
    files = [written(tmp_path, f"node{number + 1:02}") for number in range(len(nodes))]
    new = [[[name for name in Counter(one).elements() if name != "whole"] for one in own] for own in files]
    wait, changed = rate([types_on(cards, fillings) for cards, fillings in zip(nodes, new)])
    by_node = [[types_on(cards, fillings) for fillings in own] for cards, own in zip(nodes, choices)]
    rated = list(map(rate, product(*by_node)))
    best, current = min(rated)[0], rate(today)[0]

    assert report["current"]["mean_wait_s"] == pytest.approx(current, abs=0.001)
    assert report["advised"]["mean_wait_s"] == pytest.approx(wait, abs=0.001)
    assert len(report["changed_nodes"]) == changed
    if changed:
        assert wait <= best * 1.04 + 6
        assert changed <= min(nodes for other, nodes in rated if other <= best * 1.02)
        assert wait <= min(other for other, nodes in rated if nodes <= changed) * 1.015 + 0.1
    else:
        assert current - best <= max(0.06 * current, 60)
    for cards, fillings in zip(nodes, new):
        Hardware([gpu(*one, card=card) for card, one in zip(cards, fillings)])  # raises if they do not fit


def test_the_waits_of_a_burst_are_as_worked_out_by_hand(advise):
    report = advise([[ONE_SMALL]], served(burst(SMALL, 14), 1))
    assert (report["jobs"], report["skipped"], report["replay_differs"]) == (14, {}, False)
    assert report["real"] == {"jobs": 14, "mean_wait_s": 6.5 * HOUR, "p95_wait_s": 13 * HOUR}
    assert report["current"] == {**report["real"], "counts": {"1g.10gb": 1, "3g.40gb": 1}}
    assert report["dynamic"] == {"jobs": 14, "mean_wait_s": HOUR / 2, "p95_wait_s": HOUR}
    assert report["advised"] == {**report["dynamic"], "counts": {"1g.10gb": 7}}
    assert [(one["type"], one["jobs"], one["busy"]) for one in report["types"]] == [
        ("h100_1g.10gb", 14, 1),
        ("h100_3g.40gb", 0, 0),
    ]


def test_dynamic_slices_follow_a_demand_that_flips_but_keep_to_their_shards(advise):
    # Three 1g fit beside a 3g, though the card could hold four.
    jobs = [*burst(MEDIUM, 1), *[Job(SMALL, 1, HOUR)] * 4, *[Job(MEDIUM, 9 * HOUR, HOUR)] * 2]
    assert advise([[ONE_SMALL]], jobs)["dynamic"]["mean_wait_s"] == pytest.approx((HOUR - 1) / 7, abs=0.001)


@pytest.mark.parametrize("by_root", [True, False])
def test_layout_apply_takes_the_file_and_leaves_the_other_gpus_alone(advise, tmp_path, by_root):
    gpus = [gpu(), gpu("7g.80gb"), ONE_SMALL, Gpu(card=V100)]
    report = advise([gpus], burst(SMALL, 7) + burst(LARGE, 1) + burst("V100", 2), by_root=by_root)
    (tmp_path / "root.json").write_text(snapshot_text(Hardware(gpus)))
    (tmp_path / "layout.yaml").write_bytes((tmp_path / "new/node01.yaml").read_bytes())
    shown = command(
        "--snapshot", tmp_path / "root.json", "layout", "show", tmp_path / "layout.yaml", "--json"
    )
    changes = [one["layout"]["slices"] for one in json.loads(shown.out)["gpus"] if one["differs"]]
    assert [[one["profile"] for one in slices] for slices in changes] == [["1g.10gb"] * 7]
    assert report["advised"]["counts"]["whole"] == 2


@pytest.mark.parametrize("card", [H100_NVL, H200, A100_40, A30], ids=lambda card: card.model)
def test_a_snapshot_that_a_user_took_gives_the_same_advice(advise, card):
    names = [one.name for one in card.profiles if "+" not in one.name]
    jobs = [job for name in names for job in burst(f"{card.type}_{name}", 5)]
    by_root, by_user = (advise([[gpu(names[0], card=card)] * 5], jobs, by_root=is_root) for is_root in (1, 0))
    assert (by_user["jobs"], by_user["dynamic"]) == (len(jobs), by_root["dynamic"])
    assert by_user["advised"]["mean_wait_s"] == by_root["advised"]["mean_wait_s"]
    assert "only root can read the profiles of node01" in by_user["notes"][-1]


def test_a_rare_large_job_keeps_its_room_on_one_node(advise, tmp_path):
    advise([[gpu(), gpu()], [ONE_SMALL, gpu()]], burst(SMALL, 100) + burst(LARGE, 1, slices=2))
    assert [written(tmp_path, node) for node in ("node01", "node02")] == [
        [{"whole": 1}] * 2,
        [{"1g.10gb": 7}] * 2,
    ]


def test_a_job_of_two_nodes_keeps_its_room_on_both(advise, tmp_path):
    advise([[gpu(), ONE_SMALL]] * 2, burst(SMALL, 100) + burst(LARGE, 1, slices=2, nodes="node[01-02]"))
    assert [written(tmp_path, node) for node in ("node01", "node02")] == [[{"whole": 1}, {"1g.10gb": 7}]] * 2


def test_a_job_that_is_still_running_keeps_its_size(advise):
    running = "1|1767268800|1767268800|Unknown|node01|gres/gpu:h100=1,gres/gpu=1\n"
    report = advise([[gpu(), ONE_SMALL]], sacct_text(burst(SMALL, 100)) + running)
    assert report["advised"]["counts"] == {"1g.10gb": 7, "whole": 1}


def test_it_changes_no_more_nodes_or_gpus_than_it_must(advise):
    report = advise([[HALVES, HALVES]] * 5 + [[ONE_SMALL, HALVES]], burst(SMALL, 14) + burst(MEDIUM, 4))
    assert (len(report["changed_nodes"]), report["advised"]["mean_wait_s"]) == (1, 0)
    assert report["advised"]["counts"]["3g.40gb"] >= 19


def test_it_says_to_keep_a_layout_that_is_nearly_the_best(advise, tmp_path):
    done = advise([[ONE_SMALL]], [Job(SMALL, 0, HOUR), Job(SMALL, HOUR - 20, HOUR)], as_json=False)
    assert done.out.endswith("Advice: keep today's layout. The best one cuts the mean wait by only 10 s.\n")
    assert written(tmp_path) == [{"1g.10gb": 1, "3g.40gb": 1}]


def test_a_whole_gpu_is_sliced_by_the_profiles_of_another_node(advise):
    nodes = [Hardware([gpu()], profiles_need_mig=True), [gpu("1g.10gb")]]
    assert advise(nodes, burst(SMALL, 14))["advised"]["counts"] == {"1g.10gb": 14}


def test_a_sites_own_type_names_are_followed_to_other_nodes(advise):
    hardware = Hardware([gpu("1g.10gb")])
    own = {"gres": "gpu:small:1", "gres_conf": hardware.gres_conf("node01").replace(SMALL, "small")}
    report = advise([snapshot_text(hardware, **own), [gpu()]], burst("small", 14))
    assert report["advised"]["counts"] == {"1g.10gb": 14}
    assert report["notes"][-1].startswith(
        "on node02, reslice will write the Type h100_1g.10gb. Make it small"
    )


def test_split_and_unlisted_gpus_stay_and_are_not_in_the_file(advise, tmp_path):
    hardware = Hardware([ONE_SMALL, Gpu(slices=[Slice("3g.40gb", cis=[Ci(1), Ci(2)])]), gpu()])
    listed = Hardware(hardware.gpus[:2])
    jobs = burst(SMALL, 20) + burst("H100_1c.3g.40gb", 2)
    report = advise([hardware], jobs, gres=listed.gres(), gres_conf=listed.gres_conf())
    assert report["advised"]["counts"] == {"1g.10gb": 7, "1c.3g.40gb": 1, "2c.3g.40gb": 1}
    assert written(tmp_path) == [{"1g.10gb": 7}]


def test_a_size_that_is_gone_comes_back_if_there_is_room(advise):
    report = advise([[HALVES]], burst(MEDIUM, 1) + burst(SMALL, 1))
    assert (report["current"]["jobs"], report["advised"]["jobs"], report["changed_nodes"]) == (
        1,
        2,
        ["node01"],
    )
    assert "today's layout has no room for 1 job" in report["notes"][0]
    report = advise([[HALVES]], burst(MEDIUM, 1) + burst(LARGE, 1))
    assert (report["skipped"], report["changed_nodes"]) == ({"no_room": 1}, [])


@pytest.mark.parametrize(("real_wait", "words"), [(9 * HOUR, "much longer"), (0, "much less")])
def test_it_says_when_the_replay_is_far_from_the_real_waits(advise, real_wait, words):
    report = advise([[ONE_SMALL]], burst(SMALL, 5, wait=real_wait))
    assert report["replay_differs"]
    assert words in report["notes"][0]


def test_it_counts_the_jobs_that_it_cannot_use(advise):
    first = REAL_SACCT.splitlines()[1]
    more = [
        first,
        first.replace("1|", "1.batch|", 1),
        first.replace("1|", "20|", 1).replace("2027-01-02T16:23:23", "Unknown"),
        first.replace("1|", "21|", 1).replace("node01", "node[02-03]"),
        first.replace("1|", "22|", 1).replace("1g.10gb", "9g.99gb"),
        first.replace("1|", "23|", 1).replace("=2", "=99"),
        first.replace("1|", "24|", 1).replace("gres/gpu=2", "gres/gpu:h100=1,gres/gpu=3"),
        first.replace("1|", "25|", 1).replace("gres/gpu", "gres/shard"),
        first.replace("1|", "26|", 1).replace("2027", "2020"),
        first[:30],
    ]
    report = advise(
        [[gpu(), gpu("1g.10gb", "1g.10gb", "3g.40gb")]] * 2,
        REAL_SACCT + "\n".join(more),
        "--since=2021-01-01",
    )
    once = ["no_gpu", "duplicate", "step", "running", "other_nodes", "unknown_type", "no_room"]
    once += ["several_types", "shards", "too_old", "unreadable"]
    assert report["skipped"] == {"not_started": 3, "no_type": 2, **dict.fromkeys(once, 1)}
    assert (report["jobs"], report["real"]["mean_wait_s"]) == (3, pytest.approx(2 / 3, abs=0.001))
    for layout in ("current", "advised"):
        report[layout]["counts"] = {"whole": 2}  # The other keys are profiles.
    assert undocumented({"layout advise": report}) == {}


def test_without_types_in_accounting_it_prints_the_line(advise):
    done = advise([[ONE_SMALL, gpu()]], burst("", 3), as_json=False)
    assert done.status == 1
    assert (
        "AccountingStorageTRES=gres/gpu,gres/gpu:h100,gres/gpu:h100_1g.10gb,gres/gpu:h100_3g.40gb "
        in done.err
    )


def test_a_type_that_accounting_may_miss_keeps_its_gpus_unless_those_jobs_are_older(advise):
    report = advise([[gpu("1g.10gb"), gpu()]], [*burst(SMALL, 20), Job("", 5, HOUR)])
    assert report["advised"]["counts"] == {"1g.10gb": 7, "whole": 1}
    assert "AccountingStorageTRES=gres/gpu,gres/gpu:h100,gres/gpu:h100_1g.10gb " in report["notes"][-1]
    report = advise([[gpu("1g.10gb"), gpu()]], [*burst(SMALL, 20), Job("", -5, HOUR)])
    assert report["advised"]["counts"] == {"1g.10gb": 14}


def test_the_order_of_columns_and_lines_and_the_way_of_saving_do_not_matter(advise):
    text = sacct_text(served(random_jobs(random.Random(1), SMALL, 30, 2), 1))
    header, *lines = ("|".join(["User", *reversed(line.split("|")), ""]) for line in text.splitlines())
    saved = "\ufeff" + "\r\n".join([header.lower(), *lines[15:], "", header.lower(), *lines[:15]])
    assert advise([[ONE_SMALL]], saved) == advise([[ONE_SMALL]], text)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("", 'jobs:1: is not a header with "|"'),
        ("JobID  Eligible  Start\n", 'jobs:1: is not a header with "|"'),
        (HEADER.replace("Eligible", "Submit"), "jobs:1: has no column Eligible"),
        (f"\n{HEADER}1|Ystday 12:00|||node01|\n", 'jobs:3: "Ystday 12:00" is not a time'),
        (HEADER + "1|1|1|2|node[01|gres/gpu=1\n", 'jobs:2: "node[01" has an unmatched bracket'),
        (HEADER + "1|1|1|2|node09|gres/gpu=1\n", "no finished GPU job on node01 (1 ran on other nodes)"),
        (sacct_text(burst("A30", 1)), "no job asked for a Type and number of slices that these nodes"),
    ],
)
def test_a_file_that_it_cannot_use_gets_one_line(advise, tmp_path, text, words):
    done = advise([REFERENCE], text, as_json=False)
    assert (done.status, done.out, done.err.count("\n")) == (1, "", 1)
    assert words in done.err
    assert not (tmp_path / "new").exists()


def test_a_nodes_name_cannot_lead_out_of_the_directory(advise, tmp_path):
    done = advise([snapshot_text(REFERENCE, "../node01")], burst(SMALL, 1, nodes="../node01"), as_json=False)
    assert "cannot name a file" in done.err
    assert not list(tmp_path.rglob("*.yaml"))


def test_without_the_solver_it_says_how_to_get_it(advise, mocker):
    mocker.patch.dict(sys.modules, highspy=None)
    assert "pip install highspy" in advise([REFERENCE], burst(SMALL, 1), as_json=False).err


def test_the_readme_shows_the_advice_on_the_generated_jobs():
    examples = CHECKOUT / "contrib/examples"
    done = command("layout", "advise", examples / "h100x4.json", "--sacct", examples / "generated-jobs.txt")
    shown = (CHECKOUT / "README.md").read_text().partition("$ scripts/demo advise\n")[2].partition("```")[0]
    # Equally good layouts may differ in which GPU gets which slices.
    lines = [line for line in shown.splitlines() if line and "[" not in line and line != "..."]
    assert lines
    assert [line for line in lines if line not in done.out.splitlines()] == []
