"""Count false alarms and caught bugs, for our checks and for those of PyTorch, JAX and SciPy.

    python -m benchmarks.checker_study [--seed 0] [--cases 1000] [--no-peers]

The peers get the same NumPy cost and claimed gradient, as one float64 vector, and their default tolerances.
"""

import argparse
from collections import Counter

import numpy as np

import fnn_functional as ff
from benchmarks.checker_cases import BUGS, correct_case, planted_case
from benchmarks.timing import print_table

SCIPY_TOLERANCES = (1e-4, 1e-6)  # it returns a norm and no verdict, so we compare that with the gradient's norm


def flattened(case):
    start, unravel = ff.ravel(ff.tree_map(lambda leaf: leaf.astype(np.float64), case.params))
    return (lambda v: case.cost(unravel(v))), (lambda v: ff.ravel(case.gradient(unravel(v)))[0]), start


def torch_passes(f, df, start):
    import torch

    class Cost(torch.autograd.Function):
        @staticmethod
        def forward(context, vector):
            context.vector = vector.detach().numpy().copy()
            return torch.tensor(f(context.vector))

        @staticmethod
        def backward(context, d_cost):
            return d_cost * torch.from_numpy(df(context.vector))

    return torch.autograd.gradcheck(Cost.apply, torch.tensor(start, requires_grad=True), raise_exception=False)


def jax_passes(f, df, start):
    import jax.test_util

    cost = jax.custom_vjp(lambda v: f(np.asarray(v)))
    cost.defvjp(lambda v: (f(np.asarray(v)), v), lambda v, d_cost: (np.asarray(d_cost) * df(np.asarray(v)),))
    try:
        with jax.enable_x64():
            jax.test_util.check_grads(cost, (start,), order=1, modes=["rev"])
    except AssertionError:
        return False
    return True


def peer_verdicts(case):
    import scipy.optimize

    f, df, start = flattened(case)
    passes = {"torch": torch_passes(f, df, start), "jax": jax_passes(f, df, start)}
    error, size = scipy.optimize.check_grad(f, df, start), np.linalg.norm(df(start))
    passes |= {f"scipy at {tolerance:.0e}": error <= tolerance * size for tolerance in SCIPY_TOLERANCES}
    return {name: "passed" if passed else "failed" for name, passed in passes.items()}


def study(seed, cases, peers):
    """Return the checkers' names, and counts by (group of cases, checker, verdict)."""
    counts = Counter()
    for number in range(cases):
        for kind, case in (("correct", correct_case(seed, number)), planted_case(seed, number)):
            # A bug outside the model cannot be put in the gradient that check_model computes for itself.
            verdicts = {} if case.spoil else {"check_model": (report := case.check_model()).verdict}
            verdicts["check_grad"] = case.check_grad().verdict
            with np.errstate(all="ignore"):
                verdicts |= peer_verdicts(case) if peers else {}
            groups = [kind] if kind == "correct" else [kind, "planted"]
            groups += [f"{groups[-1]}, ordinary"] * bool(0.01 <= case.weights.mean() <= 100)
            counts.update((group, *verdict) for group in groups for verdict in verdicts.items())
            if case.piece:
                named = bool(report.piece) and case.piece in report.piece and ";" not in report.piece
                counts["pieces", "check_model", "named" if named else "not named"] += 1
    return list(dict.fromkeys(checker for _, checker, _ in counts)), counts


def main(arguments=()):
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--cases", type=int, default=1000, help="correct models, and as many planted bugs")
    parser.add_argument("--no-peers", action="store_true")
    options = parser.parse_args(arguments)
    checkers, counts = study(options.seed, options.cases, not options.no_peers)

    def row(title, group, verdict):
        totals = [sum(n for key, n in counts.items() if key[:2] == (group, checker)) for checker in checkers]
        cells = zip(checkers, totals, strict=True)
        return title, *(f"{counts[group, checker, verdict]} / {total}" if total else "" for checker, total in cells)

    overall = [
        row("False alarms", "correct", "failed"),
        row("Correct, but undecided", "correct", "undecided"),
        row("Bugs caught", "planted", "failed"),
        row("Faulty piece named, and no other", "pieces", "named"),
        row("False alarms, costs scaled 0.01 to 100", "correct, ordinary", "failed"),
        row("Bugs caught, costs scaled 0.01 to 100", "planted, ordinary", "failed"),
    ]
    print_table([f"Seed {options.seed}", *checkers], overall)
    print_table(["Bugs caught", *checkers], [row(kind, kind, "failed") for kind in BUGS])


if __name__ == "__main__":
    main(None)
