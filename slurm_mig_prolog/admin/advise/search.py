"""The search for the layout with the least total wait, and then for a near one that changes fewer nodes.

The solver chooses a layout by lower bounds of the waits. We replay the jobs on it, which improves the
bounds, and ask again until no layout can be better.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence

from .cards import Card, count_types
from .demand import Need, WaitCurve, needs_of
from .history import Job
from .program import Layout, Program, most_slices

PRECISION = 0.01  # No layout beats the best that we find by more than this share.
_ROUNDING = 0.0001  # of the solver's sums, as a share of the limit


class Search:
    def __init__(
        self,
        nodes: Sequence[Sequence[Card]],
        jobs: Mapping[str, Sequence[Job]],
        other_needs: Iterable[Need],
        progress: Callable[[str], None],
    ) -> None:
        self._nodes, self._progress = nodes, progress
        self.today = [[card.today for card in cards] for cards in nodes]
        choices = [card.choices for cards in nodes for card in cards]
        self._curves = {kind: WaitCurve(jobs[kind], most_slices(choices, kind)) for kind in jobs}
        shapes = {(kind, job.slices, job.nodes) for kind in jobs for job in jobs[kind]}
        self._needs = sorted({need for shape in shapes for need in needs_of(*shape)}.union(other_needs))
        self._enforced: list[Need] = []  # Each slows the solver, so it gets only those that it has missed.
        self._rounds = 0
        # No job waits longer than all the others of its Type take to run.
        self._longest_wait = sum(len(own) * sum(job.run_time for job in own) for own in jobs.values())

    def wait(self, layout: Layout) -> float:
        return self._wait_with(count_types(filling for node in layout for filling in node))

    def unmet(self, layout: Layout) -> list[Need]:
        counts = list(map(count_types, layout))
        return [need for need in self._needs if not need.is_met(own[need.type] for own in counts)]

    def best(self) -> Layout | None:
        """None if no layout has room for all the jobs."""
        best = None if self.unmet(self.today) else self.today
        least = self.wait(best) if best else 2 * self._longest_wait + 1
        while least and (found := self._solve(least * (1 - PRECISION), fewest_nodes=False)):
            if self.wait(found[0]) < least:
                best, least = found[0], self.wait(found[0])
        return best

    def fewest_changes(self, best: Layout, limit: float) -> Layout:
        """Of the layouts up to this wait that change the fewest nodes, the one with the least wait."""
        limit = max(limit, 0.5)  # The program divides by it.
        while found := self._solve(limit, fewest_nodes=True):
            layout, lower_bound = found
            if self.wait(layout) <= lower_bound + PRECISION * limit:
                return self._with_fewer_changed_gpus(layout)
        return self._with_fewer_changed_gpus(best)

    def _solve(self, limit: float, fewest_nodes: bool) -> tuple[Layout, float] | None:
        while True:
            self._rounds += 1
            self._progress(f"Trying layout {self._rounds}")
            steps = {kind: curve.steps() for kind, curve in self._curves.items()}
            found = Program(self._nodes, steps, self._enforced, limit, fewest_nodes).solution()
            if not found:
                return None
            counts = count_types(filling for node in found[0] for filling in node)
            for kind, curve in self._curves.items():
                curve.refine(counts[kind])
            if not (unmet := self.unmet(found[0])):
                return found
            # A layout that only seemed good says little about which needs the good ones miss.
            if self.wait(found[0]) <= 1.2 * found[1] + _ROUNDING * limit:
                self._enforced += {need.type: need for need in unmet}.values()

    def _with_fewer_changed_gpus(self, layout: Layout) -> Layout:
        """Leave a filling on the GPU that has it today, and undo each change that gains nothing."""
        for cards, fillings in zip(self._nodes, layout):
            for here, card in enumerate(cards):
                for there, other in enumerate(cards):
                    both_change = fillings[here] != card.today and fillings[there] != other.today
                    if both_change and other.choices == card.choices and fillings[there] == card.today:
                        fillings[here], fillings[there] = fillings[there], fillings[here]
        counts = count_types(filling for node in layout for filling in node)
        for cards, fillings in zip(self._nodes, layout):
            for here, (card, new) in enumerate(zip(cards, fillings)):
                undone = counts - count_types([new]) + count_types([card.today])
                if new != card.today and self._wait_with(undone) <= self._wait_with(counts):
                    fillings[here] = card.today
                    if self.unmet(layout):
                        fillings[here] = new
                    else:
                        counts = undone
        return layout

    def _wait_with(self, counts: Counter[str]) -> float:
        return sum(curve.at(counts[kind]) for kind, curve in self._curves.items())
