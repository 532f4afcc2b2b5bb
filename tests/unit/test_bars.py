import sys

import pytest
from testnode import A30, Ci, Gpu, Hardware, Slice

from slurm_mig_prolog.cli.render.bars import Bar, Segment, draw, show_bars

from .fakes import FakeMachine

MIXED = [Segment("3g.40gb", 3), Segment("1g.10gb+me", 1)]


def test_pieces_take_room_by_size_and_the_rest_is_dots():
    assert draw(5, MIXED, 56) == "[            3g.40gb             |1g.10gb+me|..........]"


def test_a_placed_piece_leaves_a_gap_before_it():
    assert draw(4, [Segment("b", 1, start=3), Segment("a", 1, start=0)], 17) == "[ a |.......| b ]"


def test_a_long_label_takes_room_from_its_neighbours():
    assert draw(4, MIXED, 25) == "[  3g.40gb   |1g.10gb+me]"
    assert "1g.10gb+me" in draw(7, [Segment("1g.10gb", 1)] * 6 + MIXED[1:], 73)


def test_a_long_label_leaves_its_bar_as_long_as_the_others():
    assert len(draw(8, MIXED, 68)) == len(draw(8, [Segment("whole GPU", 8)], 68))


def test_a_label_that_cannot_fit_never_names_another_profile():
    assert draw(2, [Segment("1g.10gb", 1), Segment("1g.10gb+me", 1)], 17) == "[1g.10gb| 1g+me ]"


def test_a_label_cannot_drive_the_terminal():
    assert draw(1, [Segment("\x1b[2J", 1)], 9) == r"[\x1b[2J]"


@pytest.mark.parametrize(("no_color", "coloured"), [("", True), ("1", False)])
def test_a_terminal_gets_colour_unless_it_says_no(capsys, monkeypatch, no_color, coloured):
    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setenv("NO_COLOR", no_color)
    show_bars([Bar("GPU 0", 7, MIXED)])
    assert ("\x1b[" in capsys.readouterr().out) == coloured


@pytest.mark.parametrize("columns", [24, 40, 80, 300])
def test_a_bar_fits_its_terminal(capsys, monkeypatch, columns):
    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
    monkeypatch.setenv("NO_COLOR", "1")
    monkeypatch.setenv("COLUMNS", str(columns))
    show_bars([Bar("GPU 0", 7, MIXED)])
    assert len(capsys.readouterr().out.rstrip("\n")) <= columns


def test_list_draws_each_gpu_above_the_table():
    gpus = [
        Gpu(slices=[Slice("3g.40gb", cis=[Ci(1), Ci(2)]), Slice("2g.20gb")]),
        Gpu(card=A30, slices=[Slice("2g.12gb")]),
        Gpu(mig=True),
        Gpu(),
    ]
    lines = FakeMachine(Hardware(gpus)).command("list").out.splitlines()
    assert lines[:5] == [
        "GPU 0  [           3g.40gb           |      2g.20gb      |...................]",
        "GPU 1  [              2g.12gb              |...................................]",
        "GPU 2  [.....................................................................]",
        "GPU 3  [                              whole GPU                              ]",
        "",
    ]
    assert lines[5].startswith("INDEX")
