"""Writes the completions and the man page from the argument parser. Run it as scripts/update-references."""

import argparse
import re
from pathlib import Path

from slurm_mig_prolog.cli.commands import COMMANDS
from slurm_mig_prolog.cli.main import build_parser

CHECKOUT = Path(__file__).parents[1]
# Arguments under these names are completed as files.
FILES = ("FILE", "LAYOUT", "SNAPSHOT", "DIR")

# These complete the program after "exec --", and its arguments.
BASH_PROGRAM = '_mig_resolve_program() { compgen -c -f -- "$1"; }'
ZSH_PROGRAM = """\
_mig_resolve_program() {
  if (( CURRENT > 1 )) && [[ $words[1] == -- ]]; then
    shift words
    (( CURRENT-- ))
  fi
  _normal
}"""
# bash splits --node=NAME into three words, and shtab expects --node NAME.
BASH_ENDING = """

_mig_resolve() {
  local word words=()
  for word in "${COMP_WORDS[@]:0:COMP_CWORD}"; do
    [ "$word" = "=" ] || words+=("$word")
  done
  words+=("${COMP_WORDS[COMP_CWORD]#=}")
  local COMP_WORDS=("${words[@]}") COMP_CWORD=$((${#words[@]} - 1))
  _shtab_mig_resolve
}
complete -o bashdefault -F _mig_resolve mig-resolve
"""


def subcommands(parser):
    groups = (action for action in parser._actions if isinstance(action, argparse._SubParsersAction))
    return next((group.choices for group in groups), {})


def whole_parser():
    """mig-resolve itself loads only the command that it is to run."""
    parser = build_parser(None)
    for name in COMMANDS:
        subcommands(parser)[name] = subcommands(build_parser(name))[name]
    return parser


def walk(parser, name=""):
    """(name, parser) for mig-resolve itself and each command, such as "layout" and "layout save"."""
    yield name, parser
    for word, below in subcommands(parser).items():
        yield from walk(below, f"{name} {word}".lstrip())


def write_completions():
    import shtab

    parser = whole_parser()
    for _, command in walk(parser):
        for action in command._actions:
            if action.metavar in FILES:
                action.complete = shtab.FILE
            elif action.nargs == argparse.REMAINDER:
                action.complete = dict.fromkeys(("bash", "zsh"), "_mig_resolve_program")
    bash = shtab.complete(parser, "bash", preamble=BASH_PROGRAM) + BASH_ENDING
    (CHECKOUT / "packaging/completions/mig-resolve").write_text(bash)
    zsh = shtab.complete(parser, "zsh", preamble=ZSH_PROGRAM)
    zsh = re.sub(r'--[\w-]+(?=(?:\}")?\[.*\]:)', r"\g<0>=", zsh)  # Allow --node=NAME too.
    zsh = zsh.replace('"(*)::', '"*:')  # Complete every SNAPSHOT, not only the first.
    (CHECKOUT / "packaging/completions/_mig-resolve").write_text(zsh)


def write_man_page():
    from argparse_manpage.manpage import Manpage

    parser = whole_parser()
    parser.description = parser.epilog = None  # The hand-written sections say more.
    for name, command in walk(parser):
        for action in command._actions:
            if name and action.default == argparse.SUPPRESS:  # The options of every command stand once.
                action.help = argparse.SUPPRESS
    about = {
        "description": "explain, check and set up a Slurm node with NVIDIA MIG slices",
        "project_name": "slurm-mig-prolog",
        "manual_title": "General Commands Manual",
        "include": CHECKOUT / "scripts/man-sections.roff",
    }
    title, body = str(Manpage(parser, about, format="single-commands-section")).split("\n", 1)
    title = title.replace(r"\-", "-")  # mandoc cannot read the date otherwise.
    page = f'.\\" Written by scripts/update-references.\n{title}\n{body}'
    (CHECKOUT / "docs/man/mig-resolve.1").write_text(page)


if __name__ == "__main__":
    write_completions()
    write_man_page()
