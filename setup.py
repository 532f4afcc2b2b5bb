"""The files under PREFIX/share. All else is in setup.cfg, whose patterns cannot keep a tree's shape."""

from pathlib import Path

from setuptools import setup

files = {
    "share/bash-completion/completions": [Path("packaging/completions/mig-resolve")],
    "share/zsh/site-functions": [Path("packaging/completions/_mig-resolve")],
}
for page in sorted(Path("docs/man").glob("*.[1-8]")):
    files.setdefault(f"share/man/man{page.suffix[1:]}", []).append(page)
for file in sorted(Path("contrib").rglob("*")):
    if file.is_file() and "__pycache__" not in file.parts and file.suffix != ".so":
        files.setdefault(f"share/slurm-mig-prolog/{file.parent}", []).append(file)

setup(data_files=[(directory, list(map(str, paths))) for directory, paths in files.items()])
