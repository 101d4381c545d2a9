import importlib.util

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import fnn_functional as ff
from fnn_functional.core import subset
from fnn_functional.core.tangents import RULES
from fnn_functional.nn.activations import ACTIVATIONS
from fnn_functional.nn.losses import LOSSES


def derivative(f, direction=None, order=1):
    def slope(x):
        return ff.jvp(f, x, np.ones_like(x) if direction is None else direction)[1]

    return slope if order == 1 else derivative(slope, direction, order - 1)


def assert_matches_differences(f, x, direction, orders=3):
    """Each derivative is the finite difference of the one before."""
    assert_allclose(ff.jvp(f, x, direction)[0], f(x), rtol=1e-14, strict=True)
    for _ in range(orders):
        at = [f(x + step * 1e-4 * direction) for step in (-2, -1, 1, 2)]
        f = derivative(f, direction)
        assert_allclose(f(x), (8 * (at[2] - at[1]) - (at[3] - at[0])) / 12e-4, rtol=1e-6, atol=1e-7, strict=True)


@pytest.mark.parametrize("ufunc", RULES, ids=lambda ufunc: ufunc.__name__)
def test_every_ufunc(ufunc):
    x = np.array([[0.31, 0.83, 0.62], [0.74, 0.27, 0.45]]) + (ufunc is np.arccosh)
    if ufunc.__name__ not in ("power", "float_power", "sqrt", "log", "log2", "log10", "arccosh"):
        x = x * [[1, -1, 1], [1, 1, -1]]
    direction = np.array([[0.5, -1.0, 0.8], [1.0, 0.3, -0.6]])
    if ufunc.nin == 1:
        uses = [ufunc]
    else:
        uses = [lambda a: ufunc(a[0], a[1]), lambda a: ufunc(a[0], x[::-1] + 0.05), lambda a: ufunc(0.4, a)]
    for f in uses:
        assert_matches_differences(f, x, direction)
        assert {leaf.dtype for leaf in ff.jvp(f, x.astype("f4"), direction)} == {f(x.astype("f4")).dtype}


M = np.arange(12.0).reshape(4, 3) / 10
USES = {
    "shape": lambda x: x.reshape(np.shape(x)[::-1]),
    "ndim": lambda x: x * np.ndim(x),
    "size": lambda x: x / np.size(x, 0),
    "copy": np.copy,
    "astype": lambda x: np.astype(x, float) * x.astype(int),
    "reshape": lambda x: np.reshape(x, (2, -1, 2)),
    "ravel": lambda x: np.ravel(x.T),
    "squeeze": lambda x: np.squeeze(x[:1]),
    "expand_dims": lambda x: np.expand_dims(x, (0, 2)),
    "atleast_1d": lambda x: np.atleast_1d(x[0, 1]),
    "atleast_2d": lambda x: np.atleast_2d(x[1]),
    "transpose": lambda x: np.transpose(x.reshape(3, 2, 2), (1, 2, 0)),
    "swapaxes": lambda x: np.swapaxes(x, 0, 1),
    "moveaxis": lambda x: np.moveaxis(x.reshape(3, 2, 2), 0, -1),
    "broadcast_to": lambda x: np.broadcast_to(x, (2, 3, 4)),
    "take": lambda x: np.take(x, [3, 0, 0], axis=1),
    "concatenate": lambda x: np.concatenate([x, M.T, np.ones((1, 4), int)]),
    "stack": lambda x: np.stack([M.T, x], axis=1),
    "hstack": lambda x: np.hstack([x[0], 2.0, x[1, 1]]),
    "vstack": lambda x: np.vstack([x, x[0]]),
    "sum": lambda x: np.sum(x, 0) + x.sum() + x.sum(axis=1, keepdims=True),
    "mean": lambda x: np.mean(x, axis=-1),
    "var": lambda x: np.var(x, 0, ddof=1),
    "std": np.std,
    "max": lambda x: np.max(x, axis=1, keepdims=True),
    "amax": np.amax,
    "min": lambda x: np.min(x, axis=0),
    "amin": lambda x: np.amin(x, (0, 1)),
    "argmax": lambda x: x[np.arange(3), np.argmax(x, axis=1)],
    "argmin": lambda x: x.ravel()[np.argmin(x)],
    "any": lambda x: x * np.any(x, axis=0),
    "all": lambda x: x * np.all(x),
    "norm": lambda x: np.linalg.norm(x) + np.linalg.norm(x, 1, axis=0) + np.linalg.norm(x[0], np.inf),
    "dot": lambda x: np.dot(M, x).dot(x[0]),
    "vdot": lambda x: np.vdot(x, x),
    "outer": lambda x: np.outer(x[0], x[:, 1]),
    "where": lambda x: np.where(x > 0, x, 2) + np.where(M.T > 0.5, M.T, x) + np.where(x, 1.0, 2.0),
    "clip": lambda x: np.clip(x, -0.5, x[0, 0] + 2),
    "round": lambda x: x * np.round(x, 1),
    "zeros_like": lambda x: np.zeros_like(x) + x,
    "empty_like": lambda x: x * np.empty_like(x).ndim,
    "ones_like": np.ones_like,
    "full_like": lambda x: np.full_like(x, x[0, 0]),
    "matmul": lambda x: (x @ x.T) @ (x @ M) + x[0] @ x[1],
    "batched matmul": lambda x: x.reshape(3, 2, 2) @ x[:2, :2],
    "indexing": lambda x: x[::-1, None, 1:3] + x[[0, 2]][..., -1],
    "iteration": lambda x: sum(row * row for row in x),
    "operators": lambda x: abs(-x) ** 1.5 + 2**x + x % 5 - 1 / (3 + x),
    "ufunc reduction": lambda x: np.maximum.reduce(x) + np.add.reduce(x),
}


def test_uses_cover_the_subset():
    assert {function.__name__ for function in subset.FUNCTIONS} <= set(USES)


@pytest.mark.parametrize("name", USES)
def test_every_function(name):
    x, direction = np.random.default_rng(1).normal(size=(2, 3, 4))
    assert_matches_differences(lambda a: np.sin(USES[name](np.sin(a))), x, direction, orders=2)


@given(st.floats(-3, 3), st.floats(-3, 3))
def test_nested_calls_keep_their_perturbations_apart(a, b):
    assert derivative(lambda x: x * derivative(lambda y: x + y)(b))(a) == 1
    assert derivative(lambda x: x * derivative(lambda y: x * y)(x))(a) == 2 * a
    assert derivative(lambda x: derivative(lambda y: x)(b))(a) == 0
    assert ff.jvp(lambda t: ff.jvp(np.square, a, t)[1], b, 1.0) == (2 * a * b, 2 * a)
    assert ff.jvp(lambda x: ff.jvp(lambda y: x * x, b, 1.0)[0], a, 1.0) == (a * a, 2 * a)


def test_powers_at_zero():
    assert [derivative(lambda x: x**3, order=n)(0.0) for n in (1, 2, 3, 4, 5)] == [0, 0, 6, 0, 0]
    powers = np.arange(4, dtype=np.uint8)
    assert_array_equal(derivative(lambda x: x**powers, order=2)(0.0), [0, 0, 2, 0])
    assert derivative(lambda b: derivative(lambda a: a**b)(4.0))(0.0) == 0.25
    assert derivative(lambda b: 0.0**b)(2.0) == 0
    assert ff.jvp(lambda pair: pair[0] ** pair[1], (-3.0, 2.0), (1.0, 0.0)) == (9, -6)


@pytest.mark.parametrize("root", [np.sqrt, lambda x: x**0.5])
def test_an_infinite_slope_spoils_only_the_entries_that_move(root):
    assert_array_equal(ff.jvp(root, np.array([0.0, 0, 4]), np.array([0.0, 1, 1]))[1], [0, np.inf, 0.25])
    assert ff.jvp(lambda x: np.maximum(root(x), 1), 0.0, 1.0) == (1, 0)
    assert ff.jvp(lambda x: np.where(x > 0, root(x), 0), 0.0, 1.0) == (0, 0)


def test_kinks_and_ties():
    assert derivative(np.abs)(0.0) == 0
    assert derivative(np.linalg.norm)(np.zeros(2)) == 0
    assert derivative(lambda x: np.maximum(x, 0))(0.0) == 0.5
    assert ff.jvp(np.max, np.array([1.0, 1, 0]), np.array([2.0, 4, 9])) == (1, 3)
    assert derivative(lambda x: np.logaddexp(x, 1e17))(1e17) == 0.5
    assert derivative(lambda h: np.heaviside(0.0, h))(0.5) == 1


GATE = 2 * np.sqrt(2 / np.pi)
AT_ZERO = {  # the first three derivatives; at a kink, those from the left
    "linear": (1, 0, 0),
    "sigmoid": (1 / 4, 0, -1 / 8),
    "tanh": (1, 0, -2),
    "sin": (1, 0, -1),
    "selu": (1.7580993408473766,) * 3,
    "relu": (0, 0, 0),
    "leaky_relu": (0.01, 0, 0),
    "elu": (1, 1, 1),
    "gelu": (1 / 2, GATE / 2, 0),
    "silu": (1 / 2, 1 / 2, 0),
    "softplus": (1 / 2, 1 / 4, 0),
}


@pytest.mark.parametrize("name", ACTIVATIONS)
def test_activations_to_third_order(name):
    activation = ACTIVATIONS[name]
    assert_matches_differences(activation.value, np.array([-31, -6, -0.7, 0.1, 2, 9, 31.0]), np.ones(7))
    assert_allclose([derivative(activation.value, order=n)(0.0) for n in (1, 2, 3)], AT_ZERO[name], atol=1e-15)
    for dtype in (np.float32, np.float64):
        z = np.array([-np.finfo(dtype).max / 4, -1e20, -800, -500, -90, -30, -1, 0, 1, 30, 90, 500, 800, 1e20], dtype)
        slope = activation.derivative
        for order in (1, 2, 3):
            exact = derivative(activation.value, order=order)(z)
            assert np.isfinite(exact).all()
            assert_allclose(exact, slope(z), atol=50 * np.finfo(dtype).eps, strict=True)
            slope = derivative(slope)


@pytest.mark.parametrize("name", sorted(set(ACTIVATIONS) - {"linear", "relu", "leaky_relu"}))
def test_activations_agree_with_torch(name):
    torch = pytest.importorskip("torch")
    z = torch.linspace(-15, 15, 40, dtype=torch.float64, requires_grad=True)
    function = getattr(torch.nn.functional, name, None) or getattr(torch, name)
    theirs = function(z, approximate="tanh") if name == "gelu" else function(z)
    for order in (1, 2, 3):
        (theirs,) = torch.autograd.grad(theirs.sum(), z, create_graph=True)
        ours = derivative(ACTIVATIONS[name].value, order=order)(z.detach().numpy())
        assert_allclose(ours, theirs.detach().numpy(), rtol=0, atol=1e-12)


def test_tails_keep_their_digits():
    for name in ("sigmoid", "softplus", "elu"):
        assert_allclose(derivative(ACTIVATIONS[name].value, order=3)(-200.0), np.exp(-200), rtol=1e-13)
    assert_allclose(derivative(ACTIVATIONS["softplus"].value, order=2)(200.0), np.exp(-200), rtol=1e-13)


@pytest.mark.parametrize("name", LOSSES)
def test_losses_to_third_order(name):
    loss, rng = LOSSES[name], np.random.default_rng(0)
    y = rng.dirichlet([1, 1], size=6)[:, : 1 if name == "gaussian_nll" else 2]
    tails = np.array([[0, 0], [0, 0], [500, -500], [-900, 900], [900, 900], [40, 0.0]])
    direction = rng.normal(size=(6, 2))
    for prediction in (rng.normal(size=(6, 2)), np.zeros((6, 2))):
        assert_matches_differences(lambda p: loss.value(p, y), prediction, direction)

    def slope(p):
        return (loss.derivative(p, y) * direction).sum(axis=1)

    for order in (1, 2, 3):
        exact = derivative(lambda p: loss.value(p, y), direction, order)(tails)
        assert np.isfinite(exact).all()
        assert_allclose(exact, slope(tails), rtol=1e-12, atol=1e-12)
        slope = derivative(slope, direction)


@pytest.mark.parametrize(
    "f", [lambda x: x, lambda x: x.T, lambda x: x + M, lambda x: x[0, 0] + M, lambda x: M, np.ones_like]
)
def test_results_are_the_callers_own(f):
    x, direction = np.ones((2, 4, 3))
    results = ff.tree_leaves(ff.jvp(lambda a: (f(a), f(a)), x, direction))
    for at, result in enumerate(results):
        assert type(result) is np.ndarray and result.flags.writeable and result.flags.c_contiguous
        assert not any(np.shares_memory(result, other) for other in (x, direction, M, *results[:at]))
    assert x.flags.writeable and (x == 1).all() and (direction == 1).all()


def test_trees_and_leaves_as_users_hold_them():
    def f(tree):
        return {"product": tree["a"] * tree["b"][0], "constant": 2, "large": tree["a"] > 1, "nothing": None}

    value, slope = ff.jvp(f, {"a": np.array([1, 2], "u1"), "b": [3, None]}, {"b": (0.5, None), "a": [-1, 0]})
    assert_array_equal(value["product"], [3.0, 6.0], strict=True)
    assert_array_equal(slope["product"], [-2.5, 1.0], strict=True)
    assert (value["constant"], slope["constant"], slope["nothing"], slope["large"].any()) == (2, 0, None, False)


def test_python_control_flow_follows_the_values():
    assert [ff.jvp(lambda x: x * x if x > 0 else -x, at, 1.0) for at in (3.0, -3.0)] == [(9, 6), (3, -1)]
    with pytest.raises(KeyError):
        ff.jvp(lambda x: ff.require(x, KeyError()), np.arange(2.0), np.ones(2))


@pytest.mark.parametrize(
    "f, primal, tangent, error, message",
    [
        (np.sin, np.ones(3), np.ones(1), ValueError, r"^tangent: expected a leaf of shape \(3,\)"),
        (np.sin, (1.0, 2.0), (1.0,), ValueError, "^tangent: .*structure"),
        (np.sin, 1.0, None, TypeError, "^tangent"),
        (np.sin, "1", 1.0, TypeError, "^primal: .*text"),
        (np.sin, 1j, 1.0, TypeError, "^primal: .*complex"),
        (3, 1.0, 1.0, TypeError, "^f:"),
        (lambda x: lambda: x, 1.0, 1.0, TypeError, "^f's result"),
        (lambda x: abs(x * 1j), 1.0, 1.0, ff.TraceError, "real numbers"),
        (np.modf, 1.0, 1.0, ff.TraceError, "modf"),
        (np.spacing, 1.0, 1.0, ff.TraceError, "spacing"),
        (np.sort, np.ones(2), np.ones(2), ff.TraceError, "sort"),
        (float, 1.0, 1.0, ff.TraceError, "float"),
        (np.asarray, 1.0, 1.0, ff.TraceError, "plain"),
    ],
)
def test_refusals(f, primal, tangent, error, message):
    with pytest.raises(error, match=message):
        ff.jvp(f, primal, tangent)


def test_an_escaped_array_is_refused():
    kept = []
    ff.jvp(kept.append, 1.0, 1.0)
    with pytest.raises(ZeroDivisionError):
        ff.jvp(lambda x: (kept.append(x), 1 / 0), 1.0, 1.0)
    for escaped in kept:
        for use in (np.sin, ACTIVATIONS["sigmoid"].value, lambda e: ff.jvp(lambda x: x * e, 1.0, 1.0)):
            with pytest.raises(ff.TraceError, match="escaped"):
                use(escaped)
    with pytest.raises(ff.TraceError, match="escaped"):
        ff.jvp(lambda x: (ff.jvp(lambda y: kept.append(x * y), 1.0, 1.0), kept[-1]), 1.0, 1.0)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("name", LOSSES)
def test_pieces_without_derivatives(name, dtype):
    built_in = LOSSES[name]
    loss = ff.Loss(built_in.value, from_logits=built_in.from_logits)
    hidden = [ff.Activation(activation.value) for activation in ACTIVATIONS.values()]
    sizes = (3, *[4] * len(hidden), 2)
    ours = ff.mlp(sizes, hidden, loss=loss, residual=True)
    theirs = ff.mlp(sizes, list(ACTIVATIONS), loss=name, residual=True)
    rng = np.random.default_rng(0)
    params = ff.tree_map(lambda leaf: leaf / 3, ff.init(theirs, 0, dtype))
    x, y = rng.normal(size=(5, 3)), rng.dirichlet([1, 1], 5)[:, : 1 if name == "gaussian_nll" else 2]
    for f in (ff.grad, lambda *arguments: ff.hvp(*arguments, params, engine="numpy")):
        got, wanted = (ff.ravel(f(model, params, x, y))[0] for model in (ours, theirs))
        assert_allclose(got, wanted, atol=100 * np.finfo(dtype).eps * abs(wanted).max(), strict=True)


@pytest.mark.skipif(not importlib.util.find_spec("llvmlite"), reason="needs the extra 'fast'")
def test_under_jit():
    def f(x):
        waves = sum(ACTIVATIONS[name].value(x) for name in ("softplus", "tanh", "relu"))
        return np.linalg.norm(waves @ M) * x.max(axis=0) ** 3 + np.sqrt(np.abs(x[[0, 2]]))

    x, direction = np.random.default_rng(0).normal(size=(2, 3, 4))

    def several(a, t):
        only_tangent = ff.jvp(f, x, t)[1]
        return *ff.jvp(derivative(f, t), a, t), only_tangent, ff.jvp(lambda s: s**3, a[0, 0], 1)[1]

    ff.tree_map(lambda a, b: assert_allclose(a, b, rtol=1e-11), ff.jit(several)(x, direction), several(x, direction))
    assert_allclose(ff.jvp(ff.jit(f), x, direction), ff.jvp(f, x, direction), rtol=1e-11)
