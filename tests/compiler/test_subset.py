"""Each function and method of the subset gives NumPy's values, shapes and dtypes."""

import numpy as np
import pytest

import fnn_functional as ff
from fnn_functional.core.subset import FUNCTIONS

rng = np.random.default_rng(0)
TABLE = rng.normal(size=(6, 2))
ROWS = np.array([2, -1, 0, 2])


def reductions(function):
    return lambda a: [function(a), function(a, 0), function(a, axis=-1, keepdims=True), function(a[0, 0])]


def spreads(function):
    return lambda a: [*reductions(function)(a), function(a, axis=1, ddof=1), function(a[None], axis=(0, 2))]


def makers(function, *fill):
    return lambda a: [function(a, *fill), function(a, *fill, dtype=np.int8), function(a, *fill, shape=(2, 1))]


# Each takes an array of shape (4, 6).
CALLS = {
    np.shape: lambda a: np.shape(a),
    np.ndim: lambda a: np.ndim(a),
    np.size: lambda a: [np.size(a), np.size(a, 1)],
    np.copy: lambda a: np.copy(a),
    np.astype: lambda a: np.astype(a, np.float32),
    np.reshape: lambda a: [np.reshape(a, (3, -1)), np.reshape(a.T, (2, 1, 12))],
    np.ravel: lambda a: np.ravel(a.T),
    np.squeeze: lambda a: [np.squeeze(a[:1, None]), np.squeeze(a[:1, None], axis=1)],
    np.expand_dims: lambda a: np.expand_dims(a, (0, -1)),
    np.atleast_1d: lambda a: np.atleast_1d(a[0, 0]),
    np.atleast_2d: lambda a: np.atleast_2d(a[0]),
    np.transpose: lambda a: [np.transpose(a), np.transpose(a.reshape(2, 3, 4), (1, -1, 0))],
    np.swapaxes: lambda a: np.swapaxes(a.reshape(2, 3, 4), 0, -1),
    np.moveaxis: lambda a: np.moveaxis(a.reshape(2, 3, 4), 0, -1),
    np.broadcast_to: lambda a: np.broadcast_to(a[:, :1], (2, 4, 3)),
    np.take: lambda a: [np.take(a, ROWS), np.take(a, [[1], [-2]], axis=1), np.take(a, 2, axis=0)],
    np.concatenate: lambda a: [np.concatenate([a, TABLE.T]), np.concatenate((a[:0], a.T[0]), axis=None)],
    np.stack: lambda a: [np.stack([a, a[::-1]], axis=-1), np.stack([a[0, 0], 2])],
    np.hstack: lambda a: [np.hstack([a, a[:, :1]]), np.hstack([a[0], a[1, 1]])],
    np.vstack: lambda a: np.vstack([a, a[0]]),
    np.sum: lambda a: [*reductions(np.sum)(a), np.sum(a, dtype=np.float32), np.sum(a[:0], 0), np.sum(a, ())],
    np.mean: lambda a: [*reductions(np.mean)(a), np.mean(a, dtype=np.float32)],
    **{f: spreads(f) for f in (np.var, np.std)},
    **{f: reductions(f) for f in (np.max, np.amax, np.min, np.amin, np.argmax, np.argmin, np.any, np.all)},
    np.linalg.norm: lambda a: [
        *(np.linalg.norm(a, order) for order in (None, "fro")),
        *(np.linalg.norm(a, order, axis=1, keepdims=True) for order in (None, 1, 2, np.inf)),
    ],
    np.dot: lambda a: [np.dot(a, TABLE), np.dot(a[0], a[1]), np.dot(a, 2.0), np.dot(a.reshape(2, 2, 6), a[0])],
    np.vdot: lambda a: np.vdot(a, a[::-1]),
    np.outer: lambda a: [np.outer(a[0], a[:2]), np.outer([1, 2], a[0])],
    np.where: lambda a: [np.where(a, a, 2), np.where(a > 1, 1, 0.5), np.where(ROWS[:, None] > 0, a, a[0])],
    np.clip: lambda a: [np.clip(a, 1, 3), np.clip(a, None, 2.5), np.clip(a, a[0], 300), np.clip(2, a, a[1])],
    np.round: lambda a: [np.round(a / 2), np.round(a / 3, 2), np.round(a * 1)],
    np.zeros_like: makers(np.zeros_like),
    np.ones_like: makers(np.ones_like),
    np.empty_like: lambda a: np.empty_like(a, np.int8) * 0,
    np.full_like: lambda a: [*makers(np.full_like, 2.5)(a), np.full_like(a, a[1])],
}

OTHERS = {
    "reducing methods": lambda a: [a.sum(0), a.mean(1), a.var(), a.std(), a.max(), a.min(0), a.any(1), a.all()],
    "moving methods": lambda a: [a.ravel(), a.T.flatten(), a[:1].squeeze(), a.swapaxes(0, 1), a.copy(), a.mT],
    "shapes": lambda a: [a.reshape(8, 3), a.reshape((24,)), a.transpose(), a.transpose(1, 0), a.transpose((0, 1))],
    "other methods": lambda a: [a.argmax(1), a.argmin(), a.dot(TABLE), a.take(ROWS, 0), a.clip(1), (a / 3).round(1)],
    "attributes": lambda a: [a.shape, a.ndim, a.size, len(a), a.dtype.name, list(a)],
    "ufunc.reduce": lambda a: [f.reduce(a) for f in (np.add, np.maximum, np.minimum, np.logical_or, np.logical_and)],
    "operators": lambda a: [7 - a, 2 / (a + 1), divmod(7, a + 1), 2**a, abs(a), divmod(a, 2), ~(a > 0) ^ (a <= 2)],
    "matmul": lambda a: [a @ a.T, a[0] @ a.T, TABLE.T @ a[0], a.reshape(2, 3, 4) @ a, a[:, :0] @ a[:0], a @ a[None].mT],
    "slices": lambda a: [a[1], a[-1, ::-2], a[..., None, 1:], a[3:1], a[()], a[np.int64(1), 9:-9:-1], a[0, 0][...]],
    "index arrays": lambda a: [
        a[ROWS],
        a[1:, [0, 5]],
        a[..., ROWS],
        a[np.arange(4), a.argmax(1)],
        a[a[0].argmin() % 4],
    ],
    "rows of a constant": lambda a: np.asarray(TABLE, like=a)[a.argmax(1)],
    "lists": lambda a: [a + list(range(6)), a[0, :2] * [a[1, 1], a[2, 2]]],
}


def assert_like_numpy(function, *arguments):
    """`function` returns a dict, so that a failure has a name."""
    got, expected = ff.jit(function)(*arguments), function(*arguments)
    for name in expected:
        for a, b in zip(ff.tree_leaves(got[name]), ff.tree_leaves(expected[name]), strict=True):
            assert (np.shape(a), np.asarray(a).dtype) == (np.shape(b), np.asarray(b).dtype), name
            if np.asarray(b).dtype.kind == "f":
                np.testing.assert_allclose(a, b, rtol=20 * np.finfo(np.asarray(b).dtype).eps, err_msg=name)
            else:
                np.testing.assert_array_equal(a, b, err_msg=name)


def test_every_function_has_a_case():
    assert set(CALLS) == set(FUNCTIONS)


@pytest.mark.parametrize(
    "cases", [{f.__name__: call for f, call in CALLS.items()}, OTHERS], ids=["functions", "others"]
)
@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.int16, np.bool])
def test_the_subset_agrees_with_numpy(cases, dtype):
    a = np.random.default_rng(1).integers(5, size=(4, 6)).astype(dtype)
    assert_like_numpy(lambda a: {name: call(a) for name, call in cases.items()}, a)


def test_a_cast_to_the_other_byte_order_keeps_the_values():
    swapped = np.dtype(np.float32).newbyteorder()
    assert ff.jit(lambda a: a.astype(swapped))(np.arange(3.0)).tolist() == [0, 1, 2]


def test_variance_survives_a_large_mean():
    x = (1e4 + np.random.default_rng(2).normal(size=1000)).astype(np.float32)
    assert ff.jit(np.var)(x) == pytest.approx(x.astype(float).var(), rel=1e-4)


def test_python_numbers_take_the_dtype_of_the_array_they_meet():
    def mixed(single, small, rate, count):
        return {
            "arguments": [single * rate, small + count, small * rate, single**count, small < count * 100],
            "among themselves": [single * (rate * count + 1), small + count // 2, single / (1 - rate**count)],
            "through NumPy": [single * np.sqrt(rate), single * np.float64(2), small + np.add(count, 1)],
            "chosen": [np.where(small > 1, single, rate), np.clip(single, 0, rate), small < 1000],
        }

    assert_like_numpy(mixed, np.float32([1, 2, 3]), np.uint8([1, 2, 255]), 0.1, 3)


def test_arithmetic_among_python_numbers_is_pythons():
    def arithmetic(n, x):
        return [n // 2, n % 4, n / 2, n**2, n**-1, n << 3, -n, abs(n), x // 2, x % -2, n + x, (n < x) + (n < 0), n < x]

    got, expected = ff.jit(arithmetic)(-7, 2.5), arithmetic(-7, 2.5)
    assert got == expected and list(map(type, got)) == list(map(type, expected))


@pytest.mark.parametrize(
    "function, error",
    [
        (lambda n: 1 / (n - 300), ZeroDivisionError),
        (lambda n: (n - 300.0) ** -1, ZeroDivisionError),
        (lambda n: (-n) ** 0.5, ValueError),
        (lambda n: 1 << -n, ValueError),
        (lambda n: n**9, OverflowError),
        (lambda n: n << 60, OverflowError),
        (lambda n: (n + 0.5) ** 200, OverflowError),
        (lambda n: np.uint8([1, 2]) + n, OverflowError),
        (lambda n: np.arange(3) ** -n, ValueError),
        (lambda n: np.asarray(TABLE, like=n)[n], IndexError),
        (lambda n: np.asarray(TABLE, like=n)[-n], IndexError),
    ],
)
def test_bad_values_raise_when_the_code_runs(function, error):
    with pytest.raises(error):
        ff.jit(function)(300)


@pytest.mark.parametrize("function", [abs, lambda n: -n, lambda n: n // -1])
def test_the_lowest_python_integer_never_wraps_round(function):
    with pytest.raises(OverflowError, match="64 bits"):
        ff.jit(function)(-(2**63))


def test_require_raises_the_first_failed_check_even_if_nothing_uses_it():
    @ff.jit
    def checked(x):
        ff.require(x >= 0, ValueError("negative"))
        ff.require(x != 0, ZeroDivisionError("zero"))
        return x.sum()

    with pytest.raises(ValueError, match="negative"):
        checked(np.array([0.0, -1.0]))
    with pytest.raises(ZeroDivisionError, match="zero"):
        checked(np.array([0.0, 1.0]))
    assert checked(np.array([1.0, 2.0])) == 3


def test_choose_picks_a_whole_tree():
    pick = ff.jit(lambda x: ff.choose(x.sum() > 0, {"x": x, "n": 1}, {"x": -x, "n": 2}))
    np.testing.assert_equal(pick(np.ones(2)), {"x": np.ones(2), "n": 1})
    np.testing.assert_equal(pick(-np.ones(2)), {"x": np.ones(2), "n": 2})


def test_a_direct_call_traces_once_for_each_set_of_types_and_flags():
    traces = []

    @ff.jit
    def scaled(x, scale, negate=False):
        traces.append(x)
        return -x * scale if negate else x * scale

    assert [scaled(np.ones(2), 2.0)[0], scaled(np.full(2, 3.0), 5.0)[0], len(traces)] == [2, 15, 1]
    assert [scaled(np.ones(3), 2.0)[0], scaled(np.ones(2), 2.0, True)[0], len(traces)] == [2, -2, 3]
