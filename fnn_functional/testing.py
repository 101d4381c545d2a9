"""Hypothesis strategies for models, parameters and batches, and assertions that print a check's report.

It needs the extra `testing`. To test a piece of your own, in random networks:

>>> import numpy as np, fnn_functional as ff
>>> from hypothesis import given, settings
>>> @settings(deadline=None, database=None, max_examples=10)
... @given(problems(hidden=ff.Activation(np.arctan, lambda z: 1 / (1 + z * z))))
... def test_arctan(problem):
...     assert_gradients(*problem)
>>> test_arctan()
"""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from fnn_functional.checks import Report, check_model
from fnn_functional.core.errors import import_extra
from fnn_functional.core.trees import frozen_copy, tree_map
from fnn_functional.nn.activations import ACTIVATIONS, Activation, Softmax, as_activation
from fnn_functional.nn.losses import LOSS_MAKERS, LOSSES, Loss
from fnn_functional.nn.losses import loss as as_loss
from fnn_functional.nn.model import Model, Params, mlp
from fnn_functional.nn.params import check_model_type, init

if TYPE_CHECKING:
    from hypothesis import strategies as st
else:
    st = import_extra("hypothesis.strategies", "testing")

__all__ = [
    "Problem",
    "activations",
    "assert_gradients",
    "assert_passes",
    "batches",
    "losses",
    "models",
    "parameters",
    "problems",
]

# Arrays come from a drawn seed. Drawn entry by entry, they would shrink to zeros, which hide most faults.
_SEEDS = st.integers(0, 2**32 - 1)
_DTYPES = st.sampled_from(["float64", "float32"])
_OPTIONS: dict[str, st.SearchStrategy[Any]] = {
    "l1": st.sampled_from([0, 0.01]),
    "l2": st.sampled_from([0, 0.1]),
    "dropout": st.sampled_from([0, 0.25]),
    "layer_norm": st.booleans(),
    "residual": st.booleans(),
}


class Problem(NamedTuple):
    """The arguments of `ff.cost`, `ff.check_model` and `assert_gradients`, in order."""

    model: Model
    params: Params
    x: np.ndarray  # (rows, inputs)
    y: np.ndarray
    weights: np.ndarray | None  # (rows,)


def activations() -> st.SearchStrategy[Activation]:
    """The built-in elementwise activations.

    >>> from hypothesis import find
    >>> find(activations(), lambda activation: activation.rectifier)
    Activation(relu)
    """
    return st.sampled_from(list(ACTIVATIONS.values()))


def losses() -> st.SearchStrategy[Loss]:
    """The built-in losses, also with label smoothing or another threshold.

    >>> from hypothesis import find
    >>> find(losses(), lambda loss: loss.from_logits)
    Loss(bce)
    """
    return st.sampled_from([*LOSSES.values(), *(make(0.2) for make in LOSS_MAKERS.values())])


@st.composite
def models(
    draw: st.DrawFn, sizes: Any = None, hidden: Any = None, output: Any = None, loss: Any = None, **options: Any
) -> Model:
    """Small models. Each argument is that of `ff.mlp`, or a strategy for it; those that are left out vary.

    With `hidden` given, there is at least one hidden layer. A loss of your own gets a linear output by default.

    >>> from hypothesis import find
    >>> find(models(loss="ce"), lambda model: model.layer_norm).output
    Activation(softmax)
    """
    loss, output, hidden = _drawn(draw, loss), _drawn(draw, output), _drawn(draw, hidden)
    output = None if output is None else as_activation("output", output)
    sizes = _drawn(draw, sizes)
    sizes = None if sizes is None else tuple(sizes)
    loss = draw(losses().filter(lambda loss: _fits(loss, output, sizes))) if loss is None else as_loss(loss)
    if sizes is None:
        sizes = draw(_sizes(hidden, 2 if isinstance(output, Softmax) or loss.targets == "classes" else 1, loss))
    if output is None and loss.targets == "values":
        output = draw(activations() | st.just("softmax") if sizes[-1] > 1 else activations())
    if hidden is None:
        hidden = [draw(activations()) for _ in sizes[2:]]
    return mlp(sizes, hidden, output, loss, **{name: _drawn(draw, v) for name, v in (_OPTIONS | options).items()})


@st.composite
def parameters(draw: st.DrawFn, model: Model, dtype: Any = None) -> Params:
    """Read-only parameters for a model, as from `ff.init` or moved off it. Both dtypes, unless one is given.

    >>> from hypothesis import find
    >>> find(parameters(mlp((2, 3))), lambda params: params[0][1].any())[0][0].shape
    (2, 3)
    """
    seed, spread = draw(_SEEDS), draw(st.sampled_from([0.3, 0.0]))
    rng, start = np.random.default_rng(seed), init(model, seed, _drawn(draw, _DTYPES if dtype is None else dtype))
    return frozen_copy(tree_map(lambda leaf: (leaf + spread * rng.normal(size=leaf.shape)).astype(leaf.dtype), start))


@st.composite
def batches(
    draw: st.DrawFn, model: Model, rows: Any = None, weighted: Any = None, targets: Any = None
) -> tuple[np.ndarray, np.ndarray, np.ndarray | None]:
    """(x, y, weights) for a model, with targets that suit its loss. Some have a row of zeros, or a weight of 0.

    `rows` and `weighted` are values or strategies. `targets(rng, shape)` makes y, for a loss that needs its own kind;
    `shape` is (rows, outputs).

    >>> from hypothesis import find
    >>> x, y, weights = find(batches(mlp((2, 3)), rows=5), lambda batch: batch[2] is not None)
    >>> x.shape, y.shape, weights.shape
    ((5, 2), (5, 3), (5,))
    """
    check_model_type(model)
    rows, rng = _drawn(draw, st.integers(1, 8) if rows is None else rows), np.random.default_rng(draw(_SEEDS))
    x, weights, shape = rng.normal(size=(rows, model.sizes[0])), rng.uniform(0.1, 2, rows), (rows, model.sizes[-1])
    if rows > 2:
        x[0] *= not draw(st.booleans())
        weights[1] *= not draw(st.booleans())
    y = targets(rng, shape) if targets else _targets(model, rng, shape, soft=draw(st.booleans()))
    return x, y, weights if _drawn(draw, st.booleans() if weighted is None else weighted) else None


@st.composite
def problems(
    draw: st.DrawFn, *, dtype: Any = None, rows: Any = None, weighted: Any = None, targets: Any = None, **model: Any
) -> Problem:
    """A model with parameters and a batch. It takes the keywords of `models`, `parameters` and `batches`.

    >>> from hypothesis import find
    >>> find(problems(sizes=(2, 4, 1), rows=3), lambda problem: problem.model.dropout).x.shape
    (3, 2)
    """
    drawn = draw(models(**model))
    return Problem(drawn, draw(parameters(drawn, dtype)), *draw(batches(drawn, rows, weighted, targets)))


def assert_passes(report: Report) -> Report:
    """Raise an AssertionError that shows the report, unless it passed.

    >>> import fnn_functional as ff
    >>> assert_passes(ff.check_grad(np.sin, np.cos, 1.0)).verdict
    'passed'
    """
    __tracebackhide__ = True
    if not isinstance(report, Report):
        raise TypeError(f"report: expected the result of a check; got {type(report).__name__}.")
    if not report:
        raise AssertionError(repr(report))
    return report


def assert_gradients(model: Model, params: Params, x: Any, y: Any, weights: Any = None, **options: Any) -> Report:
    """Run `ff.check_model` with these arguments, and raise an AssertionError that shows the report unless it passes.

    >>> model = mlp((1, 1))
    >>> assert_gradients(model, init(model), [[1], [2]], [1, 4]).verdict
    'passed'
    """
    __tracebackhide__ = True
    return assert_passes(check_model(model, params, x, y, weights, **options))


def _drawn(draw: st.DrawFn, value: Any) -> Any:
    return draw(value) if isinstance(value, st.SearchStrategy) else value


def _fits(loss: Loss, output: Activation | None, sizes: Sequence[int] | None) -> bool:
    if output is not None and loss.targets != "values":
        return output.name == {"binary": "sigmoid", "classes": "softmax", "means": "linear"}[loss.targets]
    return sizes is None or {"classes": sizes[-1] > 1, "means": sizes[-1] % 2 == 0}.get(loss.targets, True)


def _sizes(hidden: Any, least_outputs: int, loss: Loss) -> st.SearchStrategy[tuple[int, ...]]:
    fewest, most = (len(hidden),) * 2 if isinstance(hidden, (tuple, list)) else (int(hidden is not None), 3)
    # Few distinct widths, so that neighbours often match and the residual sum is taken.
    widths = st.lists(st.sampled_from([3, 5, 2, 1]), min_size=fewest + 1, max_size=most + 1)
    outputs = st.sampled_from([2, 4]) if loss.targets == "means" else st.integers(least_outputs, 4)
    return st.builds(lambda widths, outputs: (*widths, outputs), widths, outputs)


def _targets(model: Model, rng: np.random.Generator, shape: tuple[int, int], soft: bool) -> np.ndarray:
    rows, outputs = shape
    if model.loss.targets == "means":
        return rng.normal(size=(rows, outputs // 2))
    if model.loss.targets == "classes" and not soft:
        return rng.integers(outputs, size=rows)
    if isinstance(model.output, Softmax):
        return rng.dirichlet(np.ones(outputs), rows)
    if model.output.name == "sigmoid":
        return rng.random(shape) if soft else rng.integers(2, size=shape)
    return 2 * rng.normal(size=shape)
