"""How layout advise presents its result."""

from __future__ import annotations

import time
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from ...admin.advise.advice import Advice, Outcome, Waits
from ...admin.advise.cards import Filling, Node, count_types, own_type
from ...admin.advise.files import layout_text
from ...admin.advise.history import History
from ...admin.layout.plan import plan_gpus
from ...admin.layout.reading import parse_layout
from ...admin.words import counted, first_of, fold
from ...errors import Problem
from ..output import show, show_table, show_wrapped
from .plans import draw_gpus

_MOST_DRAWINGS = 4
_CAUSES = {
    "no_gpu": "had no GPU",
    "not_started": "did not start",
    "running": "had not ended",
    "too_old": "ended before --since",
    "other_nodes": "ran on other nodes",
    "no_type": "had no Type in accounting",
    "several_types": "had several Types",
    "shards": "had shards, dynamic slices or MPS",
    "unknown_type": "had a Type that these cards do not offer",
    "no_room": "cannot get room on these cards",
    "step": "were steps",
    "duplicate": "came twice",
    "unreadable": "had the wrong number of columns, or ended before the start",
}


def no_jobs(nodes: Sequence[Node], history: History) -> Problem:
    if history.skipped["no_type"]:
        cause = f"accounting has no Type for {counted(history.skipped['no_type'], 'GPU job')}"
        if not (line := _tres_line(nodes, history)):
            return Problem(
                f"{cause}, and Slurm has none for these GPUs", 'add Types with "mig-resolve gres-conf"'
            )
        return Problem(
            cause, f"to record the Types of future jobs, add to slurm.conf and restart slurmctld: {line}"
        )
    skipped = f" ({_skipped_text(history.skipped)})" if history.skipped else ""
    return Problem(
        f"found no finished GPU job on {first_of([node.name for node in nodes], 3)}{skipped}",
        "take a longer period, or give snapshots of the nodes that ran the jobs",
    )


def show_advice(advice: Advice, history: History, directory: str | None) -> None:
    first, last = (time.strftime("%Y-%m-%d", time.localtime(moment)) for moment in _period(advice, history))
    jobs, nodes = counted(advice.real.waits.jobs, "job"), counted(len(advice.nodes), "node")
    show(f"Replayed {jobs} on {nodes}, from {first} to {last}.")
    if advice.skipped:
        show_wrapped(f"Left out: {_skipped_text(advice.skipped)}.", indent=2)
    show()
    rows = [
        [
            one["type"],
            one["jobs"],
            "" if one["busy"] is None else f"{one['busy']:.0%}",
            _duration(one["real"]["mean_wait_s"]),
            _change(one["current"]["slices"], one["advised"]["slices"]),
            _change(_duration(one["current"]["mean_wait_s"]), _duration(one["advised"]["mean_wait_s"])),
        ]
        for one in _types(advice, history)
    ]
    show_table(["TYPE", "JOBS", "BUSY", "REAL WAIT", "SLICES", "REPLAYED WAIT"], rows)
    show()
    _draw_changes(advice)
    waits = {
        "real": advice.real.waits,
        "replayed on today's layout": advice.current.waits,
        "replayed on the advised layout": advice.advised.waits,
        "replayed on dynamic slices": advice.dynamic,
    }
    rows = [[name, _duration(own.mean), _duration(own.p95)] for name, own in waits.items()]
    show_table(["WAIT", "MEAN", "95TH PERCENTILE"], rows)
    show()
    for note in (*_notes_on_waits(advice), *_notes_on_nodes(advice, history)):
        show_wrapped(f"Note: {note}", indent=2)
    show_wrapped(_verdict(advice, directory))


def advice_json(advice: Advice, history: History) -> dict[str, object]:
    def layout_json(outcome: Outcome) -> dict[str, object]:
        counts = Counter(device.profile for node in outcome.layout for gpu in node for device in gpu)
        return {**_waits_json(outcome.waits), "counts": dict(sorted(counts.items()))}

    return {
        "jobs": advice.real.waits.jobs,
        "skipped": dict(advice.skipped),
        "real": _waits_json(advice.real.waits),
        "current": layout_json(advice.current),
        "advised": layout_json(advice.advised),
        "dynamic": _waits_json(advice.dynamic),
        "types": _types(advice, history),
        "changed_nodes": advice.changed_nodes,
        "replay_differs": advice.replay_differs,
        "notes": [*_notes_on_waits(advice), *_notes_on_nodes(advice, history)],
    }


def _waits_json(waits: Waits | None) -> dict[str, object]:
    jobs, mean, p95 = waits or (0, None, None)
    return {"jobs": jobs, "mean_wait_s": mean and round(mean, 3), "p95_wait_s": p95}


def _types(advice: Advice, history: History) -> list[dict[str, Any]]:
    """Each Type that jobs asked for, or that the nodes have today."""
    first, last = _period(advice, history)
    outcomes = {"real": advice.real, "current": advice.current, "advised": advice.advised}
    counts = {name: count_types(gpu for node in one.layout for gpu in node) for name, one in outcomes.items()}
    types = []
    for kind in sorted({*advice.jobs, *counts["current"]}):
        jobs, offered = advice.jobs.get(kind, []), counts["current"][kind] * (last - first)
        used = sum(
            job.slices * min(job.run_time, job.eligible + job.real_wait + job.run_time - first)
            for job in jobs
        )
        entry = {"type": kind, "jobs": len(jobs), "busy": round(used / offered, 3) if offered else None}
        for name, outcome in outcomes.items():
            entry[name] = {"slices": counts[name][kind], **_waits_json(outcome.by_type.get(kind))}
        types.append(entry)
    return types


def _period(advice: Advice, history: History) -> tuple[int, int]:
    first = min(own[0].eligible for own in advice.jobs.values())
    last = max(job.eligible + job.real_wait + job.run_time for own in advice.jobs.values() for job in own)
    return max(first, history.since), last


def _draw_changes(advice: Advice) -> None:
    """From the text of the layout files, so that it shows what reslice would do."""
    groups: dict[object, list[tuple[Node, list[Filling]]]] = defaultdict(list)
    for node, new in zip(advice.nodes, advice.advised.layout):
        if new != node.today:
            groups[(*node.today, *new, *(gpu.model for gpu in node.gpus))].append((node, new))
    by_size = sorted(groups.values(), key=len, reverse=True)
    for group in by_size[:_MOST_DRAWINGS]:
        node, new = group[0]
        show_wrapped(f"{fold(one.name for one, _ in group)}:")
        draw_gpus(plan_gpus(parse_layout(node.name, (layout_text(node, new) or "").encode()), node.gpus))
        show()
    if others := [node.name for group in by_size[_MOST_DRAWINGS:] for node, _ in group]:
        show_wrapped(f"{fold(others)}: other changes, which --output writes too.")
        show()


def _notes_on_waits(advice: Advice) -> Iterator[str]:
    if advice.replay_differs and (advice.real.waits.mean or 0) > (advice.current.waits.mean or 0):
        yield (
            "jobs really waited much longer than in the replay. So something other than slices makes them "
            "wait, such as CPUs, memory, limits or drained nodes. A new layout will not change that."
        )
    elif advice.replay_differs:
        yield (
            "jobs really waited much less than in the replay, so trust its figures little. Backfill may "
            "let them pass each other, or the layout was another one (then use --since)."
        )
    if missing := advice.real.waits.jobs - advice.current.waits.jobs:
        yield (
            f"today's layout has no room for {counted(missing, 'job')}, so its wait leaves them out. "
            "If you took their slices away on purpose, give that day with --since."
        )
    if missing := advice.real.waits.jobs - advice.dynamic.jobs:
        yield f"dynamic slices have no room for {counted(missing, 'job')}, so their wait leaves those out."
    if several := sum(job.slices > job.nodes for own in advice.jobs.values() for job in own):
        yield (
            f"{counted(several, 'job')} had several devices on a node. The replay lets them run on "
            "dynamic slices, but real ones refuse such jobs."
        )


def _notes_on_nodes(advice: Advice, history: History) -> Iterator[str]:
    if advice.unrecorded_types:
        yield (
            f"accounting may not record {', '.join(advice.unrecorded_types)}, so those GPUs stay as they "
            f"are. Put this in slurm.conf, and restart slurmctld: {_tres_line(advice.nodes, history)}"
        )
    if names := fold(node.name for node in advice.nodes if node.unusual):
        yield (
            f"on {names}, some GPUs stay as they are: they are dynamic, have split compute instances, "
            "or have a device without a Type in Slurm."
        )
    if names := fold(node.name for node in advice.nodes if node.assumes_profiles):
        yield f"only root can read the profiles of {names}; NVIDIA's usual ones stand in."
    renamed = defaultdict(list)
    for node, fillings in zip(advice.nodes, advice.advised.layout):
        for gpu, old, new in zip(node.gpus, node.today, fillings):
            for profile, kind in set(new) - set(old):
                if (own := own_type(node, gpu, profile)) != kind:
                    renamed[own, kind].append(node.name)
    for (own, kind), on_nodes in sorted(renamed.items()):
        yield f"on {fold(on_nodes)}, reslice will write the Type {own}. Make it {kind}, which jobs ask for."


def _verdict(advice: Advice, directory: str | None) -> str:
    if changed := fold(advice.changed_nodes):
        if directory:
            return f'Advice: on {changed}, run "mig-resolve reslice" with its file from {directory}.'
        return f"Advice: reslice {changed}. To get the layout files, add --output DIR."
    if gain := round((advice.current.waits.mean or 0) - advice.best_mean_wait):
        return f"Advice: keep today's layout. The best one cuts the mean wait by only {_duration(gain)}."
    return "Advice: keep today's layout. No other would shorten the waits."


def _change(today: object, advised: object) -> str:
    return str(today) if today == advised else f"{today} -> {advised}"


def _tres_line(nodes: Sequence[Node], history: History) -> str:
    types = sorted({kind for node in nodes for kind in count_types(node.today)} | history.recorded_types)
    line = "AccountingStorageTRES=gres/gpu" + "".join(f",gres/gpu:{kind}" for kind in types)
    return f"{line} (and what that line lists already)" if types else ""


def _skipped_text(skipped: Mapping[str, int]) -> str:
    return "; ".join(f"{skipped[cause]} {words}" for cause, words in _CAUSES.items() if skipped.get(cause))


def _duration(seconds: float | None) -> str:
    if seconds is None:
        return "-"
    if seconds < 100:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 6000 else f"{seconds / 3600:.1f} h"
