"""The Types by which users ask for dynamic sizes. A Type means one thing in the whole cluster."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterable, Mapping

from ..errors import Problem
from ..slurm.order import wanted_counts
from ..slurm.type_ids import type_id
from .geometry import Geometry, Size
from .gres import offered_sizes

_PREFIX = "dyn_"
_STYLE = re.compile(r"(?:dyn[0-9]*_)?(?P<card>[\w.-]*?)[0-9]g(?P<dot>[._])[0-9]+gb", re.ASCII)


def name_sizes(
    geometry: Geometry,
    other_gres: Collection[str],
    own_gres: str,
    fixed_types: Iterable[str],
    site_names: Mapping[str, str],
    present_names: Mapping[str, str],
) -> dict[str, str]:
    """The Type for each profile: the one that it has, or the site's name for such a slice, or the profile.

    It gets a prefix if that is the Type of a fixed slice, or has other shards on another card.
    """
    fixed = {kind.lower() for kind in fixed_types}
    offered = {kind: n for gres in other_gres for kind, n in offered_sizes(gres).items()}
    in_use = {*offered, *offered_sizes(own_gres)}
    by_id = {type_id(kind): kind for kind in offered}

    def is_free(kind: str, size: Size) -> bool:
        has_other_meaning = kind.lower() in fixed or offered.get(kind, size.shards) != size.shards
        return not has_other_meaning and by_id.get(type_id(kind), kind) == kind

    def name(size: Size) -> str:
        site, plain = (
            [base, _PREFIX + base, f"dyn{size.shards}_{base}"]
            for base in (site_names.get(size.profile) or size.profile, size.profile)
        )
        choices = [
            present_names.get(size.profile, ""),
            *(kind for kind in site if kind in in_use),
            site[0] if site[0] in wanted_counts(own_gres) else "",  # Users' scripts ask for it.
            *(kind for kind in plain if kind in in_use),
            *site,
        ]
        chosen = next((kind for kind in choices if kind and is_free(kind, size)), None)
        if not chosen:
            raise Problem(f"every name for {size.profile} is taken", f"rename the Type {site[-1]}")
        by_id[type_id(chosen)] = chosen
        return chosen

    return {size.profile: name(size) for size in geometry.sizes}


def names_like_other_nodes(geometry: Geometry, model: str, other_gres: Iterable[str]) -> dict[str, str]:
    """For a node without Types of its own. If others call this model's slice H100_1g.10gb, so do we."""
    kinds = (kind for gres in other_gres for kind in (*offered_sizes(gres), *wanted_counts(gres)))
    for style in filter(None, map(_STYLE.fullmatch, kinds)):
        if model.lower() in re.split(r"[_.-]", style["card"].lower()):
            return {s.profile: style["card"] + s.profile.replace(".", style["dot"]) for s in geometry.sizes}
    return {}


def site_types_of_sizes(sizes: Iterable[str]) -> list[str]:
    """Those that name a card, like H100_1g.10gb. Fixed slices get them back."""
    styles = map(_STYLE.fullmatch, sizes)
    return [style[0][style.start("card") :] for style in styles if style and style["card"]]


def freed_names(gres_values: Collection[str]) -> dict[str, str]:
    """Once no node has the fixed Type X, a job that asks for it gets the size dyn_X."""
    sizes = {kind for gres in gres_values for kind in offered_sizes(gres)}
    taken = {kind.lower() for kind in sizes.union(*map(wanted_counts, gres_values))}
    plain = {kind.removeprefix(_PREFIX): kind for kind in sizes if kind.startswith(_PREFIX)}
    return {name: kind for name, kind in plain.items() if name.lower() not in taken}
