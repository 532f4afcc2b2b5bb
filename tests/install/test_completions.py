"""The completions, typed into real interactive shells."""

import re
import subprocess

import pytest
from references import FILES, walk, whole_parser
from testnode import installers, roots
from testnode.installers import SLURM
from testnode.product import CHECKOUT
from testnode.sandbox import Sandbox

# Tab puts every match on the line, and mig-resolve only shows what it was given.
ECHO = "PS1=; mig-resolve() { echo; printf '<%s>' \"$@\"; echo '<end>'; }\n"
BASH = ECHO + "source /srv/completions/mig-resolve; bind 'TAB: insert-completions'\n"
ZSH = (
    ECHO
    + """
    fpath=(/srv/completions $fpath); autoload compinit; compinit -D -u
    zstyle ':completion:*' completer _all_matches _complete
    zstyle ':completion:*' insert true
"""
)
COMMANDS = dict(walk(whole_parser()))
SHELLS = {
    "bash": ("bash --rcfile /root/rc", BASH),
    "bash-completion": (
        "bash --rcfile /root/rc",
        "source /usr/share/bash-completion/bash_completion\n" + BASH,
    ),
    "zsh": ("zsh -d", ZSH),
}


@pytest.fixture(scope="module", params=SHELLS)
def complete(request, needs_node):
    """complete(line): the words that Tab offers at its end."""
    shell, startup = SHELLS[request.param]
    binds = {"/srv/completions": CHECKOUT / "packaging/completions"}
    with Sandbox([roots.root(SLURM), installers.tools()], binds=binds) as node:
        for path in ("/root/rc", "/root/.zshrc"):
            node.write(path, startup + "echo '<end>'\n")
        for name in ("one.json", "other file"):
            node.write(f"/files/{name}", "")
        terminal = node.spawn(
            ["script", "-qc", shell, "/dev/null"], stdin=subprocess.PIPE, cwd="/files", env={"TERM": "vt100"}
        )

        def answer():
            line = next(line for line in terminal.stdout if "<end>" in line)
            return re.findall("<(.*?)>", line)[:-1]

        def offers(line):
            print(f"mig-resolve {line}\t", file=terminal.stdin, flush=True)
            return set(answer()[len(line.split(" ")) - 1 :]) - {""}

        answer()
        yield offers


def offers_for(action):
    return {"one.json", "other file"} if action.metavar in FILES else set(action.choices or ())


def test_each_command_offers_its_options(complete):
    for name, parser in COMMANDS.items():
        flags = {flag for action in parser._actions for flag in action.option_strings if flag[1] == "-"}
        assert complete(f"{name} --".lstrip()) == flags, f"{name}: run scripts/update-references"


def test_each_command_offers_its_next_word_or_files(complete):
    for name, parser in COMMANDS.items():
        operands = [action for action in parser._actions if not action.option_strings]
        if operands and (expected := offers_for(operands[0])):
            assert complete(f"{name} ".lstrip()) == expected, name


def test_an_option_is_followed_by_what_it_takes(complete):
    for name, parser in COMMANDS.items():
        for action in parser._actions:
            for flag in action.option_strings if offers_for(action) else ():
                assert complete(f"{name} {flag} ".lstrip()) == offers_for(action), (name, flag)


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("--node list --json expl", {"explain"}),
        ("--node=list expl", {"explain"}),
        ("list --snapshot=on", {"--snapshot=one.json"}),
        ("check --rules --severity=w", {"--severity=warning"}),
        ("gres-conf --type check one.json ot", {"other file"}),
        ("exec -- unshar", {"unshare"}),
        ("exec --node a unshar", {"unshare"}),
        ("exec -- cat on", {"one.json"}),
    ],
)
def test_lines_as_people_type_them(complete, line, expected):
    assert complete(line) == expected
