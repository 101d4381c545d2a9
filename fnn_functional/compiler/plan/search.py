"""A small local search, for choices that depend on their neighbours."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

Choice = dict[Any, Any]
_SWEEPS = 4


class Term(NamedTuple):
    """One part of the cost, and the variables that it depends on."""

    variables: Sequence[Hashable]
    cost: Callable[[Choice], float]


def minimise(
    options: Mapping[Any, Sequence[Any]], terms: Sequence[Term], starts: Iterable[Choice]
) -> tuple[float, Choice]:
    """From each start, change one variable at a time while that helps. Returns the lowest cost, with its choice."""
    touching = defaultdict(list)
    for term in terms:
        for variable in dict.fromkeys(term.variables):
            touching[variable].append(term.cost)

    def improve(choice: Choice, variable: Hashable) -> bool:
        current, costs = choice[variable], {}
        for option in dict.fromkeys((current, *options[variable])):
            choice[variable] = option
            costs[option] = sum([cost(choice) for cost in touching[variable]])
        choice[variable] = min(costs, key=costs.__getitem__)
        return choice[variable] != current

    results = []
    for choice in {tuple(start.values()): dict(start) for start in starts}.values():
        for _ in range(_SWEEPS):
            if not sum(improve(choice, variable) for variable in options if len(options[variable]) > 1):
                break
        results.append((sum(term.cost(choice) for term in terms), choice))
    return min(results, key=lambda result: result[0])
