"""The choice of a layout as an integer program, for the solver HiGHS.

It counts how many nodes of each kind change, and how many of their cards get each filling. So its size
hardly grows with the cluster. Only the nodes that must hold a large job get variables of their own, in
batches of equal nodes.
"""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any

from .cards import Card, Filling, count_types
from .demand import Need

Layout = list[list[Filling]]  # by node and GPU
Choices = tuple[Filling, ...]  # Cards that have the same ones are equal to us.
Hardware = tuple[Choices, ...]  # of a node, sorted
Amounts = dict[Choices, dict[Filling, Any]]  # variables: how many such cards get each filling

_BATCHES = 3  # for the nodes of one job
_GAP = 0.004  # as a share of the limit on the wait
_OPTIONS = {
    "mip_rel_gap": 0,
    # On programs as small as ours, these take longer than they save.
    "mip_allow_restart": False,
    "mip_heuristic_run_feasibility_jump": False,
    "mip_heuristic_run_rens": False,
    "mip_heuristic_run_rins": False,
    "mip_heuristic_run_root_reduced_cost": False,
}


class Program:
    """Finds the least total wait up to `limit`, by the lower bounds in `steps` (see WaitCurve)."""

    def __init__(
        self,
        nodes: Sequence[Sequence[Card]],
        steps: Mapping[str, Mapping[int, int]],
        needs: Collection[Need],
        limit: float,
        fewest_nodes: bool,
    ) -> None:
        import highspy  # an optional extra

        self._nodes = nodes
        self._solver = highspy.Highs()
        self._solver.silent()
        for option, value in _OPTIONS.items():
            self._solver.setOptionValue(option, value)
        self._slices: dict[str, list[Any]] = defaultdict(list)  # by Type, terms that add up to its count
        self._holders: dict[Need, list[Any]] = {need: [] for need in needs}  # the same for nodes with room

        alike: dict[tuple[Card, ...], list[int]] = defaultdict(list)
        for number, cards in enumerate(nodes):
            alike[tuple(sorted(cards, key=lambda card: card[:2]))].append(number)
        self._groups = [(numbers, self._add_group(numbers, not fewest_nodes)) for numbers in alike.values()]
        self._batches: list[tuple[Hardware, Any, int, Amounts]] = []  # with whether it is used, and its size
        self._other_cards = self._add_changed_nodes()
        for need, holders in self._holders.items():
            self._solver.addConstr(self._sum(holders) >= need.nodes)

        self._wait = self._sum(self._add_wait(kind, steps[kind], limit) for kind in steps)
        self._solver.addConstr(self._wait <= 1)
        self._scale = limit
        changes = self._sum(changed for _, changed in self._groups)
        # To prove that a large cluster could not do with one change less would take minutes.
        self._solver.setOptionValue("mip_abs_gap", _GAP + (len(nodes) // 20 if fewest_nodes else 0))
        # One node more outweighs any wait, which is at most 1 here.
        self._solver.minimize(self._wait + 2 * changes if fewest_nodes else self._wait)
        self._is_solved = self._solver.getModelStatus() == highspy.HighsModelStatus.kOptimal

    def solution(self) -> tuple[Layout, float] | None:
        """A layout, and the lower bound of its wait."""
        if not self._is_solved:
            return None
        layout = [[card.today for card in cards] for cards in self._nodes]
        for_large_jobs: dict[Hardware, list[Amounts]] = defaultdict(list)
        for hardware, is_used, size, amounts in self._batches:
            for_large_jobs[hardware] += [amounts] * size * self._value(is_used)
        others = self._fillings(self._other_cards)
        for number in sorted(n for numbers, changed in self._groups for n in numbers[: self._value(changed)]):
            cards = self._nodes[number]
            own = for_large_jobs[_hardware(cards)]
            # Equal fillings follow each other, so that a Type's slices stay together on few nodes.
            source = self._fillings(own.pop()) if own else others
            layout[number] = [source[card.choices].pop() for card in cards]
        return layout, self._solver.val(self._wait) * self._scale

    def _add_group(self, numbers: Sequence[int], all_change: bool) -> Any:
        """Equal nodes. Returns how many of them change."""
        changed = self._solver.addIntegral(len(numbers) if all_change else 0, len(numbers))
        today = count_types(card.today for card in self._nodes[numbers[0]])
        for kind, count in today.items():
            self._slices[kind].append(count * (len(numbers) - changed))
        for need, holders in self._holders.items():
            if today[need.type] >= need.slices:
                holders.append(len(numbers) - changed)
        return changed

    def _add_changed_nodes(self) -> Amounts:
        by_hardware: dict[Hardware, list[tuple[Sequence[int], Any]]] = defaultdict(list)
        for numbers, changed in self._groups:
            by_hardware[_hardware(self._nodes[numbers[0]])].append((numbers, changed))
        cards: dict[Choices, list[Any]] = defaultdict(list)
        for hardware, groups in by_hardware.items():
            needs = [need for need in self._holders if most_slices(hardware, need.type) >= need.slices]
            there = sum(len(numbers) for numbers, _ in groups)
            sizes = [(min(need.nodes, there) + n) // _BATCHES for need in needs for n in range(_BATCHES)]
            batches = [self._add_batch(hardware, size, needs) for size in sizes if size]
            others = self._sum(changed for _, changed in groups) - self._sum(batches)
            self._solver.addConstr(others >= 0)
            for choices in hardware:
                cards[choices].append(others)
        return {choices: self._add_cards(choices, self._sum(terms)) for choices, terms in cards.items()}

    def _add_batch(self, hardware: Hardware, size: int, needs: Iterable[Need]) -> Any:
        """Returns how many nodes it takes."""
        is_used = self._solver.addBinary()
        amounts = {
            choices: self._add_cards(choices, n * is_used, size) for choices, n in Counter(hardware).items()
        }
        for need in needs:
            has_room = self._solver.addBinary()
            slices = self._sum(
                count_types([filling])[need.type] * amount
                for by_filling in amounts.values()
                for filling, amount in by_filling.items()
            )
            self._solver.addConstr(slices >= need.slices * has_room)
            self._holders[need].append(size * has_room)
        self._batches.append((hardware, is_used, size, amounts))
        return size * is_used

    def _add_cards(self, choices: Choices, number: Any, times: int = 1) -> dict[Filling, Any]:
        amounts = {filling: self._solver.addIntegral() for filling in choices}
        self._solver.addConstr(self._sum(amounts.values()) == number)
        for filling, amount in amounts.items():
            for kind, count in count_types([filling]).items():
                self._slices[kind].append(times * count * amount)
        return amounts

    def _add_wait(self, kind: str, steps: Mapping[int, int], limit: float) -> Any:
        """Each step down in a Type's wait takes more slices. Returns the wait, as a share of the limit."""
        waits = sorted((wait for wait in steps if wait <= limit), reverse=True) or [min(steps)]
        shares = [round(wait / limit, 6) for wait in waits]  # HiGHS refuses factors that are nearly 0.
        taken = [self._solver.addBinary() for _ in waits[1:]]
        for step, next_step in zip(taken, taken[1:]):
            self._solver.addConstr(step >= next_step)
        more = self._sum((steps[b] - steps[a]) * step for a, b, step in zip(waits, waits[1:], taken))
        self._solver.addConstr(self._sum(self._slices[kind]) >= steps[waits[0]] + more)
        return shares[0] - self._sum((a - b) * step for a, b, step in zip(shares, shares[1:], taken))

    def _fillings(self, amounts: Amounts) -> dict[Choices, list[Filling]]:
        return {
            choices: [filling for filling, amount in by_filling.items() for _ in range(self._value(amount))]
            for choices, by_filling in amounts.items()
        }

    def _sum(self, terms: Iterable[Any]) -> Any:
        return self._solver.qsum(terms)

    def _value(self, variable: Any) -> int:
        return round(float(self._solver.val(variable)))


def most_slices(hardware: Iterable[Choices], kind: str) -> int:
    return sum(
        cards * max(count_types([filling])[kind] for filling in choices)
        for choices, cards in Counter(hardware).items()
    )


def _hardware(cards: Iterable[Card]) -> Hardware:
    return tuple(sorted(card.choices for card in cards))
