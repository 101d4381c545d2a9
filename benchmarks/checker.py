"""Time `check_model` beside `torch.autograd.gradcheck`, and on a million parameters.

python -m benchmarks.checker
"""

from dataclasses import replace

import numpy as np

import fnn_functional as ff
from benchmarks.timing import best_times, print_table

SMALL = [((64, 20, 10, 10), "sigmoid", "ce"), ((16, 32, 32, 1), "tanh", "mse"), ((16, 32, 32, 1), "relu", "mse")]
LARGE = (784, 700, 650, 10)


def problem(sizes, hidden, loss, rows):
    model, rng = ff.mlp(sizes, hidden, loss=loss), np.random.default_rng(0)
    y = rng.integers(sizes[-1], size=rows) if loss == "ce" else rng.normal(size=(rows, sizes[-1]))
    return model, ff.init(model), rng.normal(size=(rows, sizes[0])), y


def gradcheck(model, params, x, y):
    """The same network in PyTorch. It checks the parameters only, while we check x too."""
    import torch

    leaves = [torch.tensor(leaf, requires_grad=True) for leaf in ff.tree_leaves(params)]
    rows, targets, activation = torch.tensor(x), torch.tensor(y), getattr(torch, model.hidden[0].name)
    loss = {"ce": torch.nn.functional.cross_entropy, "mse": torch.nn.functional.mse_loss}[model.loss.name]

    def cost(*leaves):
        a = rows
        for weight, bias in zip(leaves[:-2:2], leaves[1:-2:2], strict=True):
            a = activation(torch.addmm(bias, a, weight))
        return loss(torch.addmm(leaves[-1], a, leaves[-2]), targets)

    np.testing.assert_allclose(cost(*leaves).item(), ff.cost(model, params, x, y))
    return lambda: torch.autograd.gradcheck(cost, leaves)


def small_row(sizes, hidden, loss, rows):
    case = problem(sizes, hidden, loss, rows)
    runners = {"ours": lambda: ff.check_model(*case), "torch": gradcheck(*case)}
    assert all(run() for run in runners.values()) and runners["ours"]().method == "coordinates"
    ours, theirs = best_times(runners).values()
    return case[0], ff.ravel(case[1])[0].size, rows, f"{ours * 1e3:.1f}", f"{theirs * 1e3:.0f}", f"{theirs / ours:.1f}×"


def large_row(planted):
    model, params, x, y = problem(LARGE, "relu", "ce", rows=32)
    if planted:
        relu = ff.activation("relu")
        model = replace(model, hidden=(relu, ff.Activation(relu.value, lambda z: 1.001 * (z > 0))))
    report = ff.check_model(model, params, x, y)
    assert report.verdict == ("failed" if planted else "passed")
    seconds = best_times({"ours": lambda: ff.check_model(model, params, x, y)}, rounds=1)["ours"]
    return model, f"{ff.ravel(params)[0].size:,}", len(x), report.verdict, f"{seconds:.2f}"


def main():
    header = ["Model", "Parameters", "Rows", "check_model, ms", "gradcheck, ms", "Ratio"]
    print_table(header, (small_row(*network, rows) for network in SMALL for rows in (8, 32)))
    print_table(["Model", "Parameters", "Rows", "Verdict", "check_model, s"], map(large_row, (False, True)))


if __name__ == "__main__":
    main()
