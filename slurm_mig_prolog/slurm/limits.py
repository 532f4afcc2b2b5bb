"""The limits on typed GRES that slurmdbd holds."""

from __future__ import annotations

import re
from typing import TypedDict

from .installation import Installation

_COMMON_FIELDS = "GrpTRES,GrpTRESMins,GrpTRESRunMins,MaxTRES,MaxTRESPerNode,MaxTRESMins"
_QOS_FIELDS = f"Name,{_COMMON_FIELDS},MaxTRESPerUser,MaxTRESPerAccount"
_TYPED_GRES = re.compile(r"gres/[^:,|=]+:[^,|=]+")


class Limit(TypedDict):
    owner: str  # such as "the QOS normal"
    tres: str  # such as "gres/gpu:a100,gres/gpu:1g.10gb"


def read_limits(slurm: Installation, cluster: str | None) -> list[Limit]:
    """Those of each QOS. With a cluster's name, also those of its associations, taken together."""

    def rows(*query: str) -> list[str]:
        return slurm.run("sacctmgr", "--noheader", "--parsable2", "show", *query).splitlines()

    def read() -> list[Limit]:
        texts = {f"the QOS {row.partition('|')[0]}": row for row in rows("qos", f"format={_QOS_FIELDS}")}
        if cluster:
            query = ("associations", f"cluster={cluster}", f"format={_COMMON_FIELDS}")
            texts["an association"] = "|".join(rows(*query))
        typed = {owner: sorted(set(_TYPED_GRES.findall(text))) for owner, text in texts.items()}
        return [{"owner": owner, "tres": ",".join(names)} for owner, names in typed.items() if names]

    return slurm.machine.ask("limits", cluster or "", read, list[Limit])
