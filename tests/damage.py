"""One typo, or one change of hardware, on a generated site.

Each kind is a function of (random, site). It gives an equal site where that damage cannot happen.
"""

import re
from dataclasses import replace
from random import Random

from sites import DISPLAY, FLAGS, generated_site
from testnode import Gpu, Slice


def _in_a_line(pattern, replacement):
    def damage(random, site):
        places = [at for at, line in enumerate(site.lines) if "Name=gpu" in line and "=node02 " not in line]
        places = [at for at in places if re.search(pattern, site.lines[at])]
        if not places:
            return site
        at = random.choice(places)
        new = re.sub(pattern, replacement, site.lines[at], count=1)
        return replace(site, lines=(*site.lines[:at], *filter(None, new.split("\n")), *site.lines[at + 1 :]))

    return damage


def _other_flags(random, site):
    return _in_a_line(r"( Flags=\S+)?$", f" Flags={random.choice(FLAGS)}")(random, site)


def _slip_of_a_finger(random, site):
    """A character is lost, doubled or changed."""
    at = random.randrange(len(site.lines))
    line = site.lines[at]
    place = random.randrange(len(line))
    new = random.choice(["", "", line[place] * 2, random.choice("0123456789"), random.choice(" ,=-x")])
    return replace(
        site, lines=(*site.lines[:at], line[:place] + new + line[place + 1 :], *site.lines[at + 1 :])
    )


def _added_line(line):
    return lambda random, site: replace(site, lines=(*site.lines, line))


def _in_gres(pattern, replacement):
    def damage(random, site):
        gres = re.sub(pattern, replacement, site.gres[0], count=1)
        is_shared = site.gres_place != "own line" and len(set(site.gres)) == 1
        return replace(site, gres=(gres,) * len(site.gres) if is_shared else (gres, *site.gres[1:]))

    return damage


def _with(**changes):
    return lambda random, site: replace(site, **changes)


def _with_gpus(site, gpus):
    hardware = replace(site.hardware[0], gpus=gpus)
    return replace(site, hardware=(hardware, *site.hardware[1:]))


def _on_a_gpu(change, is_sliced=True):
    def damage(random, site):
        gpus = list(site.hardware[0].gpus)
        places = [at for at, gpu in enumerate(gpus) if gpu.mig == is_sliced and gpu.card is not DISPLAY]
        if not places:
            return site
        at = random.choice(places)
        gpus[at] = change(gpus[at])
        try:
            return _with_gpus(site, list(filter(None, gpus)))
        except ValueError:  # The slices do not fit.
            return site

    return damage


def _with_another_id(gpu):
    *others, last = gpu.slices
    free = set(gpu.card.profile(last.profile).gi_ids) - {piece.gi for piece in gpu.slices}
    return replace(gpu, slices=[*others, replace(last, gi=min(free, default=last.gi))])


def _with_another_size(gpu):
    """It keeps its ids, and so its device files."""
    *others, last = gpu.slices
    old = gpu.card.profile(last.profile)
    sizes = [new.name for new in gpu.card.profiles if new.size == old.size and new.compute != old.compute]
    return replace(gpu, slices=[*others, Slice(sizes[0], gi=last.gi)]) if sizes else gpu


def _with_one_more_slice(gpu):
    return replace(gpu, slices=[*gpu.slices, Slice(gpu.card.profiles[0].name)], mig=True)


def _without_a_compute_instance(gpu):
    *others, last = gpu.slices
    return replace(gpu, slices=[*others, replace(last, cis=last.cis[:-1])])


def _swapped_minors(random, site):
    gpus = site.hardware[0].gpus
    return _with_gpus(site, [replace(gpu, minor=other.minor) for gpu, other in zip(gpus, reversed(gpus))])


def _with_a_card(card):
    def damage(random, site):
        gpus = site.hardware[0].gpus
        return _with_gpus(site, [*gpus, Gpu(card=card or gpus[0].card, minor=len(gpus))])

    return damage


def _without_a_card(random, site):
    return _with_gpus(site, site.hardware[0].gpus[1:] or site.hardware[0].gpus)


OF_HARDWARE = {
    "a slice has another id": _on_a_gpu(_with_another_id),
    "a slice has another size": _on_a_gpu(_with_another_size),
    "a slice is gone": _on_a_gpu(lambda gpu: replace(gpu, slices=gpu.slices[:-1])),
    "a slice is added": _on_a_gpu(_with_one_more_slice),
    "a compute instance is gone": _on_a_gpu(_without_a_compute_instance),
    "MIG is off": _on_a_gpu(lambda gpu: replace(gpu, slices=[], mig=False)),
    "a whole GPU is sliced": _on_a_gpu(_with_one_more_slice, is_sliced=False),
    "minors are swapped": _swapped_minors,
    "a card is in another slot": _on_a_gpu(lambda gpu: replace(gpu, cpus=range(56, 112))),
    "a card is gone": _without_a_card,
    "a card is added": _with_a_card(None),
    "a display card is added": _with_a_card(DISPLAY),
}
OF_GRES = {
    "a line is lost": _in_a_line(r".+", ""),
    "a line is there twice": _in_a_line(r".+", r"\g<0>\n\g<0>"),
    "a line is wrapped": _in_a_line(r" (?=(Multiple)?Files?=)", "\n"),
    "a line has no files": _in_a_line(r" (Multiple)?Files?=\S+", ""),
    "a slip of a finger": _slip_of_a_finger,
    "a key is misspelt": _in_a_line("Type=", "Typ="),
    "a key of slurmd -G": _in_a_line("$", " UniqueId=MIG-1"),
    "a Type is missing": _in_a_line(r" Type=\S+", ""),
    "a Type is misspelt": _in_a_line(r"Type=\S+", r"\g<0>x"),
    "a Type in another case": _in_a_line(r"(?<=Type=)\S+", lambda found: found[0].swapcase()),
    "single quotes": _in_a_line(r"(?<=Type=)\S+", r"'\g<0>'"),
    "a no-break space": _in_a_line(r" (?=(Multiple)?Files?=)", "\xa0"),
    "Name=GPU": _in_a_line("Name=gpu", "Name=GPU"),
    "File for MultipleFiles": _in_a_line("MultipleFiles", "File"),
    "a parent is missing": _in_a_line(r"/dev/nvidia\d,", ""),
    "one line has a parent": _in_a_line(
        r" File=(\S+cap(\d+))", lambda m: f" MultipleFiles=/dev/nvidia{(int(m[2]) - 3) // 135},{m[1]}"
    ),
    "another parent": _in_a_line(r"(?<=nvidia)\d(?=,)", lambda found: str(int(found[0]) ^ 1)),
    "a digit is lost": _in_a_line(r"(?<=cap\d\d)\d(?!\S)", ""),
    "a wrong Count": _in_a_line("$", " Count=7"),
    "Cores of half a socket": _in_a_line(r"( Cores=\S+)?$", " Cores=0-27"),
    "Cores counts threads": _in_a_line(r"( Cores=\S+)?$", " Cores=112-167"),
    "Links of a larger node": _in_a_line("$", " Links=-1,0,0,0"),
    "other flags on one line": _other_flags,
    "a comment without #": _added_line("The second GPU"),
    "a bad node range": _added_line("NodeName=node[9-2] Name=gpu File=/dev/nvidia0"),
    "NUL bytes": _added_line("\0" * 8),
    "AutoDetect is left in": _added_line("AutoDetect=nvml"),
    "AutoDetect=all": _added_line("AutoDetect=all"),
    "AutoDetect comes first": _in_a_line("^", "AutoDetect=off "),
    "a bare Name=gpu": _added_line("Name=gpu"),
    "carriage returns": _with(line_end="\r"),
    "Gres= counts one more": _in_gres(r"\d+(?=,|$)", lambda found: str(int(found[0]) + 1)),
    "Gres= counts one less": _in_gres(r"\d+(?=,|$)", lambda found: str(int(found[0]) - 1)),
    "Gres= has another size": _in_gres(r"\d+(?=gb[:+])", lambda found: str(int(found[0]) - 1)),
    "Gres= lacks a Type": _in_gres(r"(?<=gpu:)[^:,]+:", ""),
    "Gres= lacks a count": _in_gres(r":\d+(?=,|$)", ""),
    "Gres= is lost": _in_gres(r".+", ""),
}
# gres-conf does not write these parts of the files.
OF_OTHER_SETTINGS = {
    "GresTypes lacks gpu": lambda random, site: replace(
        site, gres_types=site.gres_types.replace("gpu", "GPU")
    ),
    "GresTypes lacks the shares": _with(gres_types="gpu"),
    "a key of cgroup.conf": _with(more_cgroup_conf="TaskAffinity=no\n"),
    "a key of slurm.conf": _with(more_slurm_conf="Epilogue=/bin/true"),
    "a node is there twice": _with(more_slurm_conf="NodeName=node01"),
    "Gres= is wrapped": _in_gres(r",", "\nGres="),
}
DAMAGE = {**OF_HARDWARE, **OF_GRES, **OF_OTHER_SETTINGS}
_TURNS = [*DAMAGE, *OF_HARDWARE, *["a slip of a finger"] * 8, *[""] * 25]


def numbered_site(slurm, number):
    """The same on every run. A quarter of the sites have no damage."""
    random = Random(f"{slurm} {number}")
    name = random.choice(_TURNS)
    while True:
        site = generated_site(random, slurm)
        if not name:
            return site
        if (damaged := DAMAGE[name](random, site)) != site:
            return replace(damaged, damage=name, undamaged=site)
