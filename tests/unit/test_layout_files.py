"""Reading a layout and placing its slices, through "layout show" on a described node."""

import itertools
import json
from pathlib import Path

import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st
from testnode import A30, H100_80, REFERENCE, V100, Gpu, Hardware, Slice

from slurm_mig_prolog.admin.layout.live import GpuLayout
from slurm_mig_prolog.admin.layout.placing import place
from slurm_mig_prolog.admin.layout.reading import parse_layout
from slurm_mig_prolog.admin.layout.saving import with_live_entries
from slurm_mig_prolog.errors import Problem
from slurm_mig_prolog.nvidia.partitions import GpuInstance, Profile

from .fakes import FakeMachine

SAMPLE = Path(__file__).parents[1] / "samples/layout-1.yaml"
SIX = Hardware([*[Gpu(mig=True)] * 5, Gpu(mig=True, uuid=REFERENCE.gpus[3].uuid)])
ONE = Hardware([Gpu(mig=True)])
START = "version: 1\ngpus:\n  - gpu: 0\n"


def profiles(card):
    return [
        Profile(p.name, p.id, p.compute, 1 if "+me" in p.name else len(p.starts), p.size, list(p.starts))
        for p in card.profiles
    ]


def partitions(hardware):
    def instance(piece):
        parts = [{"size": ci.compute, "start": 0, "id": ci.id, "profile_id": None} for ci in piece.cis]
        return {"profile": piece.profile, "start": piece.start, "id": piece.gi, "compute": parts}

    return [
        {
            **{name: getattr(gpu, name) for name in ("minor", "uuid", "bus_id")},
            **dict.fromkeys(("mig", "pending"), gpu.mig if gpu.card.profiles else None),
            "position": position,
            "model": gpu.card.model,
            "profiles": [profile._asdict() for profile in profiles(gpu.card) if gpu.mig],
            "instances": [instance(piece) for piece in sorted(gpu.slices, key=lambda piece: piece.start)],
        }
        for position, gpu in enumerate(hardware.gpus)
    ]


def node(hardware):
    return FakeMachine(hardware, facts={("partitions", ""): partitions(hardware)})


@pytest.fixture
def show(tmp_path):
    def run(text, *options, hardware=ONE):
        (tmp_path / "l").write_bytes(text if isinstance(text, bytes) else text.encode())
        return node(hardware).command("layout", "show", tmp_path / "l", *options)

    return run


def test_the_sample_of_version_1(show):
    gpus = [gpu["layout"] for gpu in json.loads(show(SAMPLE.read_text(), "--json", hardware=SIX).out)["gpus"]]
    assert [gpu["mig"] for gpu in gpus] == [True, True, False, False, True, True]
    assert [[(s["profile"], s["start"], s["id"]) for s in gpu["slices"]] for gpu in gpus] == [
        [*(("1g.10gb", start, None) for start in range(4)), ("3g.40gb", 4, None)],
        [("2g.20gb", 0, 3), ("1g.10gb+me", 2, None), ("3g.40gb", 4, 2)],
        *[[]] * 4,
    ]
    assert [(ci["size"], ci["start"], ci["id"]) for ci in gpus[1]["slices"][2]["compute"]] == [
        (1, 0, 0),
        (2, None, None),
    ]


@pytest.mark.parametrize(
    "change",
    [
        lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"),
        lambda text: text.encode("utf-16"),
        lambda text: "---\n" + text.upper().replace("FALSE", "no").rstrip(),
        lambda text: text.replace('"0000:29:00.0"', "00000000:29:00.0").replace("2-3", "2, 3"),
        lambda text: text.replace("2-3\n    mig: false", "2\n    mig: &off false\n  - {gpu: 3, mig: *off}"),
    ],
    ids=["windows", "utf-16", "capitals", "as nvidia-smi spells", "alias"],
)
def test_other_spellings_mean_the_same(show, change):
    text = SAMPLE.read_text()
    assert show(change(text), "--json", hardware=SIX) == show(text, "--json", hardware=SIX)


def test_show_draws_the_file_beside_the_hardware(show):
    hardware = Hardware([Gpu(1, [Slice("3g.40gb")]), Gpu(0, [Slice("7g.80gb")]), Gpu(card=V100)])
    text = START + "    slices: {4g.40gb: 1, 2g.20gb: 1}\n  - {gpu: 1, slices: [7g.80gb]}"
    status, out, _ = show(text, hardware=hardware)
    assert (status, [" ".join(line.split()) for line in out.splitlines()]) == (
        1,
        [
            f"GPU 1 now [ 3g.40gb |{'.' * 31}]",
            f"new [ 4g.40gb | 2g.20gb |{'.' * 15}]",
            "GPU 0 same [ 7g.80gb ]",
            "GPU 2 kept [ whole GPU ]",
            "",
            "GPU 1 (nvidia-smi's 0): 1 x 3g.40gb -> 1 x 4g.40gb, 1 x 2g.20gb",
        ],
    )


@pytest.mark.parametrize("slices", ["{9: 1, 19: 2}", "[19, 9, 1g.10gb]", "[{profile: 9}, 19, 19]"])
def test_a_profiles_id_means_the_same_as_its_name(show, slices):
    by_name = show(START + "    slices: {3g.40gb: 1, 1g.10gb: 2}", "--json")
    assert len(json.loads(by_name.out)["gpus"][0]["layout"]["slices"]) == 3
    assert show(START + f"    slices: {slices}", "--json") == by_name


HAND_WRITTEN = """\
# Ask Operations first.
gpus:
# For teaching
- gpu: 0-2  # the old cards
  slices: &small
    1g.10gb: 7

# For chemistry
- gpu: 3
  mig: false
version: 1"""
WHOLE = GpuLayout(1, 1, "GPU-1", "0000:29:00.0", "H100", False, False, {}, ())
WHOLE_ENTRY = '- gpu: "0000:29:00.0"  # 1 in nvidia-smi: H100\n  mig: false\n'


def test_saving_one_gpu_keeps_the_other_entries_and_the_comments():
    expected = HAND_WRITTEN.replace("0-2", '"0,2"').replace(": 7\n", f": 7\n{WHOLE_ENTRY}") + "\n"
    assert with_live_entries(HAND_WRITTEN, [WHOLE]) == expected


@pytest.mark.parametrize(
    "data",
    [
        json.dumps(yaml.safe_load(HAND_WRITTEN)).encode(),
        HAND_WRITTEN.encode("utf-16"),
        HAND_WRITTEN.replace("\n", "\r\n").encode("utf-8-sig"),
        HAND_WRITTEN.replace("0-2", "1")
        .replace("version", "- {gpu: [0, 2], slices: *small}\nversion")
        .encode(),
    ],
    ids=["json", "utf-16", "windows", "alias"],
)
def test_saving_one_gpu_keeps_the_others_however_the_file_is_written(data):
    text = with_live_entries(data.decode("utf-8", "surrogateescape"), [WHOLE])
    entries = parse_layout("l", text.encode())
    assert {name: (entry.mig, len(entry.slices)) for entry in entries for name in entry.gpus} == {
        "0": (True, 7),
        "2": (True, 7),
        "3": (False, 0),
        WHOLE.bus_id: (False, 0),
    }


def test_what_save_prints_matches_the_hardware(show):
    saved = node(REFERENCE).command("layout", "save", "-").out
    assert "{profile: 1g.10gb, start: 6, id: 9}" in saved
    assert show(saved, hardware=REFERENCE).status == 0


@pytest.mark.parametrize("command", ["layout save", "layout apply", "reslice --yes"])
def test_an_empty_file_name_is_a_wrong_call(command):
    done = node(ONE).command(*command.split(), "")
    assert (done.status, "the name is empty" in done.err) == (2, True)


LAUGHS = "a0: &a0 [x, x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(60))
BAD = [
    ("", "l: is empty"),
    ("gpus: []", "l:1: the layout has no version"),
    ("version: 2", 'l:1: has version "2", and this release reads 1'),
    ("version: v1\nmig-configs: {}", "is a file of nvidia-mig-parted"),
    ("version:\xa01\ngpus: []", "l:1: has a no-break space"),
    (START + "\tmig: false", "l:4: is not YAML"),
    (START + "    # \xe9", "l:3: says nothing of its GPU"),
    ((START + "    # \xe9\n").encode("latin-1"), "l:4: is not plain text"),
    (START + "    slice: []", 'l:4: an entry of gpus has no key "slice"'),
    (START + "    slices:\n", "l:4: slices has neither counts nor a list"),
    (START + "    slices: {1g.10gb: 1, 1g.10gb: 2}", 'l:4: "1g.10gb" appears twice'),
    (START + "    slices: {1g.10gb: -1}", 'l:4: the count of 1g.10gb is "-1"'),
    (START + "    slices:\n      - 1g.10gb: 7", "l:5: has a count inside a list"),
    (START + "    slices: [{profile: 1g.10gb, id: 7}, {profile: 1g.10gb, id: 7}]", "has id 7 twice"),
    (START + "    mig: false\n    slices: [7g.80gb]", "l:3: has slices, but turns MIG off"),
    (START + "    mig: !!python/object/apply:os.getpid []", "l:4: mig needs a single value"),
    (START + "    mig: no\n  - {gpu: 1b:00.0, mig: no}", "l:5: names GPU 0000:1b:00.0, as"),
    (START.replace("0", "1") + "    mig: no", "l:3: this node has no GPU 1; its GPUs are 0 (0000:1b:00.0)"),
    (START + "    slices: {1g.5gb: 1}", 'there is no profile "1g.5gb"; use 1g.10gb, 1g.10gb+me, 1g.20gb,'),
    (START + "    slices: {7: 1}", 'there is no profile "7"; use 19 (1g.10gb), 20 (1g.10gb+me),'),
    (START + "    slices: {1g.10gb+me: 2}", "there is room for 1 of 1g.10gb+me, not 2"),
    (START + "    slices: {4g.40gb: 1, 2g.20gb: 2}", "the slices need 8 compute units of its 7"),
    (START + "    slices: {3g.40gb: 2, 1g.10gb: 1}", "the slices need 9 memory units of its 8"),
    (START + "    slices: [{profile: 2g.20gb, start: 1}]", "2g.20gb cannot start at 1; use 0, 2 or 4"),
    (START + "    slices: [4g.40gb, {profile: 1g.10gb, start: 3}]", "would overlap"),
    (START + "    slices: [{profile: 3g.40gb, compute: [2, 2]}]", "add up to 4; keep to 3"),
    (START + "    slices: {1g.10gb: 32, 2g.20gb: 1}", "more than 32 slices"),
    (START.replace("0", "0-64") + "    mig: no", "more than 64 GPUs"),
    ("#" * (256 << 10) + "\n", "larger than 256 KiB"),
    ("[" * 100000, "nests more than 16 deep"),
    (LAUGHS, "more than 20000 values, counting aliases"),
    ("version: 1\ngpus: &a [*a]", "more than 20000 values, counting aliases"),
]


@pytest.mark.parametrize(("text", "words"), BAD, ids=[words for _, words in BAD])
def test_a_bad_layout_is_one_line(show, text, words):
    status, out, err = show(text)
    assert (status, out, err.count("\n")) == (1, "", 1)
    assert words in err


@pytest.mark.parametrize("card", [H100_80, A30], ids=lambda card: card.type)
def test_counts_are_placed_exactly_when_nvidias_table_has_room_for_them(card):
    plain = [profile for profile in card.profiles if "+" not in profile.name]
    possible = {(frozenset(), ())}
    for profile in plain:
        for start in profile.starts:
            units = set(range(start, start + profile.size))
            possible |= {
                (used | units, (*names, profile.name)) for used, names in possible if not used & units
            }
    fitting = {names for _, names in possible}
    offered = {profile.name: profile for profile in profiles(card)}
    for numbers in itertools.product(*(range(len(profile.starts) + 1) for profile in plain)):
        names = tuple(p.name for p, number in zip(plain, numbers) for _ in range(number))
        try:
            placed = place([GpuInstance(name) for name in names], offered)
        except Problem:
            assert names not in fitting
        else:
            units = [s.start + unit for s in placed for unit in range(card.profile(s.profile).size)]
            assert (len(set(units)), sorted(s.profile for s in placed)) == (len(units), sorted(names))
            assert all(s.start in card.profile(s.profile).starts for s in placed)


@settings(max_examples=200)
@given(st.integers(0, 400), st.integers(0, 12), st.text("{}[]:,-&*!|>#'\"\\%?\n\t 0a\x00\xe9", max_size=4))
def test_a_damaged_sample_is_read_or_refused_by_name(at, length, junk):
    text = SAMPLE.read_text()
    try:
        outcome = parse_layout("l", (text[:at] + junk + text[at + length :]).encode())[0].where
    except Problem as problem:
        outcome = problem.cause
    assert outcome.startswith("l:")


def test_only_one_slice_of_a_card_can_have_its_media_engines():
    """Profiles of the RTX PRO 6000. Each of the first two fits once."""
    one, two = (
        Profile("1g.24gb+me.all", 65, 1, 1, 3, [0, 3, 6, 9]),
        Profile("2g.48gb+me.all", 64, 2, 1, 6, [0, 6]),
    )
    by_name = {profile.name: profile for profile in (one, two, Profile("4g.96gb", 0, 4, 1, 12, [0]))}
    with pytest.raises(Problem, match="both need the media engines"):
        place([GpuInstance(one.name), GpuInstance(two.name)], by_name)
