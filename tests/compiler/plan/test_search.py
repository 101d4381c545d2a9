from itertools import pairwise

import numpy as np

from fnn_functional.compiler.plan.search import Term, minimise


def table_term(variables, table):
    return Term(variables, lambda choice: table[tuple(choice[variable] for variable in variables)])


def test_independent_variables_each_get_their_best_option():
    terms = [table_term("a", np.array([3, 1, 2])), table_term("b", np.array([5, 6, 4]))]
    start = {"a": 0, "b": 0}
    assert minimise(dict.fromkeys("ab", range(3)), terms, [start]) == [{"a": 1, "b": 2}]
    assert start == {"a": 0, "b": 0}


def test_neighbours_that_must_agree_move_together():
    terms = [table_term(pair, np.array([[1, 9], [9, 0]])) for pair in pairwise("abcd")]
    assert minimise(dict.fromkeys("abcd", (0, 1)), terms, [dict.fromkeys("abcd", 0)]) == [dict.fromkeys("abcd", 1)]


def test_a_tie_keeps_the_start():
    assert minimise({"a": (0, 1, 2)}, [Term("a", lambda _: 1.0)], [{"a": 1}]) == [{"a": 1}]


def test_results_come_cheapest_first_and_are_no_worse_than_the_starts():
    def cost(choice):
        return sum(term.cost(choice) for term in terms)

    rng, names = np.random.default_rng(0), "abcdefgh"
    terms = [table_term(pair, rng.random((4, 4))) for pair in pairwise(names)]
    starts = [dict(zip(names, rng.integers(4, size=8).tolist(), strict=True)) for _ in range(6)]
    costs = list(map(cost, minimise(dict.fromkeys(names, range(4)), terms, starts)))
    assert len(costs) > 1 and costs == sorted(costs)
    assert costs[0] <= min(map(cost, starts)) and costs[-1] <= max(map(cost, starts))
