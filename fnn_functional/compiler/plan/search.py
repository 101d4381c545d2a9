"""A small local search, for choices that depend on their neighbours."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

Choice = dict[Any, Any]
_SWEEPS = 3


class Term(NamedTuple):
    """One part of the cost: a function of the options chosen for its variables."""

    variables: Sequence[Hashable]
    cost: Callable[[Choice], float]


def minimise(options: Mapping[Any, Sequence[Any]], terms: Sequence[Term], starts: Iterable[Choice]) -> list[Choice]:
    """Improve each start until no move helps. Returns the results, cheapest first.

    A move changes one variable, or else gives an option to all the variables that can have it.
    """
    touching: dict[Hashable, list[int]] = defaultdict(list)
    for number, term in enumerate(terms):
        for variable in dict.fromkeys(term.variables):
            touching[variable].append(number)
    singles = [({variable: option}) for variable in options for option in options[variable]]
    groups: dict[Any, Choice] = defaultdict(dict)
    for variable in options:
        for option in filter(None, options[variable]):
            groups[option][variable] = option
    known: dict[Any, float] = {}

    def cost(numbers: Iterable[int], choice: Choice) -> float:
        total = 0.0
        for number in numbers:
            key = number, *map(choice.__getitem__, terms[number].variables)
            if key not in known:
                known[key] = terms[number].cost(choice)
            total += known[key]
        return total

    def attempt(move: Choice, choice: Choice) -> bool:
        before = {variable: choice[variable] for variable in move if choice[variable] != move[variable]}
        if not before:
            return False
        numbers = sorted({number for variable in before for number in touching[variable]})
        old = cost(numbers, choice)
        choice.update(move)
        if cost(numbers, choice) < old:
            return True
        choice.update(before)
        return False

    results = {}
    for choice in {tuple(start.values()): dict(start) for start in starts}.values():
        for _ in range(_SWEEPS):
            if not sum([attempt(move, choice) for move in (*singles, *groups.values())]):
                break
        results[tuple(choice.values())] = choice
    return sorted(results.values(), key=lambda choice: cost(range(len(terms)), choice))
