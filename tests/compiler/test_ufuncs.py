"""Every ufunc against NumPy, on the values where implementations go wrong."""

from contextlib import suppress
from itertools import product

import numpy as np
import pytest

import fnn_functional as ff
from fnn_functional.compiler.ufuncs import _COMPOSED, DIRECT, LIBRARY
from tests.compiler.rigs import rigged

UFUNCS = [getattr(np, name) for name in sorted({*DIRECT, *_COMPOSED})]
FLOATS = [np.float32, np.float64]
INTEGERS = [np.int8, np.int16, np.int32, np.int64, np.uint8, np.uint16, np.uint32, np.uint64]

# The most units in the last place between a result and the true value. The other ufuncs give NumPy's very bits.
ULPS = {**dict.fromkeys(("exp", "expm1", "log", "log1p", "tanh", "sin", "cos"), 4), **dict.fromkeys(LIBRARY, 4)}
ULPS |= {"fmod": 0, "logaddexp": 4}
EITHER_ZERO = ("maximum", "minimum", "fmax", "fmin")  # between 0.0 and -0.0, NumPy's own pick varies by platform

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")  # NumPy's, at these edges


def edges(dtype):
    if dtype is np.bool:
        return np.array([False, True])
    if dtype in INTEGERS:
        info = np.iinfo(dtype)
        values = [0, 1, 2, 3, 7, 100, info.bits - 1, info.bits, info.bits + 1, info.max // 2 + 1, info.max]
        return np.array([n for n in (*values, *(-n for n in values), info.min) if n >= info.min], dtype)
    info = np.finfo(dtype)
    sizes = [0, info.smallest_subnormal, info.tiny / 3, info.tiny, info.eps / 4, 0.1, 0.5, 1 - info.epsneg, 1, 1.5, 2]
    sizes = np.array([*sizes, 2.5, 3, np.pi, 20, 100, 1000, 1 / info.eps, 1e30, info.max, np.inf, np.nan], dtype)
    return np.concatenate([sizes, -sizes])


def pairs(a, b):
    return np.repeat(a, len(b)), np.tile(b, len(a))


def sweep(dtype):
    """Every magnitude, the ordinary range, both ends of exp's, and the zeros of log, sin and cos."""
    rng, info = np.random.default_rng(0), np.finfo(dtype)
    lowest, highest = np.log(float(info.smallest_subnormal)), np.log(float(info.max))
    ranges = [(0, 1), (0, 20), (0, 4e3), (9e5, 11e5), (highest - 3, highest + 1), (-lowest - 40, -lowest + 2)]
    sizes = [rng.uniform(*limits, 1000) for limits in ranges]
    sizes += [np.exp(rng.uniform(lowest, highest, 2000)), 1 + rng.normal(size=500) * 10 ** rng.uniform(-16, -1, 500)]
    sizes += [np.pi / 2 * np.concatenate([np.arange(2000), rng.integers(10**6, size=1000)])]
    return np.concatenate([*sizes, *map(np.negative, sizes)]).astype(dtype)


def errors_in_ulps(got, truth, scale=0):
    rounded = truth.astype(got.dtype)
    same = (got == rounded) | (np.isnan(got) & np.isnan(rounded))
    unit = np.spacing(np.maximum(abs(rounded), scale) * (1 - np.finfo(got.dtype).epsneg))
    return np.nan_to_num(np.where(same, 0, abs(got - truth) / unit).astype(float), nan=np.inf)


def mistake(ufunc, operands, got):
    """Describe the first wrong entry, if there is one."""
    name, expected = ufunc.__name__, ufunc(*operands)
    if got.dtype != expected.dtype:
        return f"{name} gives {got.dtype}, not {expected.dtype}"
    wrong = got != expected
    if got.dtype.kind == "f":
        truth, scale = expected, 0
        if name == "logaddexp":  # NumPy's own formula, whose two terms may cancel
            scale = abs(np.maximum(*operands))
        elif ULPS.get(name):
            truth = ufunc(*[a.astype(np.longdouble) for a in operands])
        wrong = errors_in_ulps(got, truth, scale) > ULPS.get(name, 0)
        wrong |= (got == expected) & (np.signbit(got) != np.signbit(expected)) & (name not in EITHER_ZERO)
    for at in np.flatnonzero(wrong):
        return f"{name}{tuple(a[at] for a in operands)} gives {got[at]!r}, not {expected[at]!r}"


def mistakes(ufuncs, a, b):
    def operands(ufunc, a, b):
        if ufunc is np.power and b.dtype.kind != "f":
            return a, b & b.dtype.type(127)  # other powers of integers are refused
        if ufunc is np.reciprocal and a.dtype.kind != "f":
            return (np.where(a == 0, np.ones_like(a), a),)  # NumPy's 1 / 0 varies by platform
        return (a, b)[: ufunc.nin]

    def has_loop(ufunc):
        with suppress(TypeError):
            return np.float16 not in ufunc.resolve_dtypes((a.dtype, b.dtype)[: ufunc.nin] + (None,))

    ufuncs = list(filter(has_loop, ufuncs))
    assert ufuncs
    results = ff.jit(lambda a, b: [ufunc(*operands(ufunc, a, b)) for ufunc in ufuncs])(a, b)
    found = [mistake(ufunc, operands(ufunc, a, b), got) for ufunc, got in zip(ufuncs, results, strict=True)]
    return list(filter(None, found))


@pytest.mark.parametrize("dtype", FLOATS)
def test_ufuncs_of_floats(dtype, variant):
    a, b = pairs(edges(dtype), edges(dtype))
    a, b = np.concatenate([a, sweep(dtype)]), np.concatenate([b, np.random.default_rng(1).permutation(sweep(dtype))])
    with rigged(variant=variant, threads=1):
        assert mistakes(UFUNCS, a, b) == []


@pytest.mark.parametrize("dtype", [np.bool, *INTEGERS])
def test_ufuncs_of_integers(dtype, variant):
    # The others convert to floats first.
    ufuncs = [ufunc for ufunc in UFUNCS if any(loop[0] in "?l" for loop in ufunc.types)]
    with rigged(variant=variant, threads=1):
        assert mistakes(ufuncs, *pairs(edges(dtype), edges(dtype))) == []


@pytest.mark.parametrize(
    "first, second",
    [(np.int64, np.uint64), (np.uint64, np.int8), (np.int8, np.uint8), (np.int32, np.float32), (np.bool, np.int16)],
)
def test_mixed_dtypes(first, second):
    ufuncs = [np.add, np.multiply, np.divide, np.floor_divide, np.maximum, np.less, np.equal, np.greater_equal]
    assert mistakes([*ufuncs, np.logical_and, np.sqrt, np.left_shift], *pairs(edges(first), edges(second))) == []


@pytest.mark.parametrize("dtype", FLOATS)
def test_single_numbers_get_the_same_results_as_vectors(dtype):
    def everything(a, b):
        return [ufunc(*(a, b)[: ufunc.nin]) for ufunc in UFUNCS if any(loop[0] == "d" for loop in ufunc.types)]

    rows = np.stack(pairs(edges(dtype), edges(dtype)), axis=1)
    _, singly = ff.scan(ff.jit(lambda _, row: (None, everything(*row))), None, rows)
    np.testing.assert_array_equal(singly, ff.jit(everything)(*rows.T))


def test_an_error_just_over_the_bound_is_seen():
    x = np.float32([0.0, 1.0])
    assert not mistake(np.exp, [x], np.exp(x)) and mistake(np.exp, [x], np.exp(x) + 6 * np.spacing(np.exp(x)))
    assert mistake(np.negative, [x], 0 - x) and mistake(np.exp, [x], np.nan * x)


@pytest.mark.parametrize("dtype", FLOATS)
def test_powers_with_a_shortcut(dtype):
    exponents, x = (-2, -1, -1.0, 0, 0.5, 1, 2, 2.0, 3, 4, 5), np.concatenate([edges(dtype), sweep(dtype)])
    for exponent, got in zip(exponents, ff.jit(lambda x: [x**n for n in exponents])(x), strict=True):
        assert got.dtype == dtype and errors_in_ulps(got, x.astype(np.longdouble) ** exponent).max() <= 4, exponent


def test_casts(variant):
    def in_range(x, dtype):  # beyond it, NumPy's result varies by platform
        if x.dtype.kind != "f" or dtype not in INTEGERS:
            return np.full(x.shape, True)
        return (np.trunc(x) >= np.iinfo(dtype).min) & (x.astype(float) < float(np.iinfo(dtype).max + 1))

    dtypes = [np.bool, *INTEGERS, *FLOATS]
    sources = [np.resize(edges(dtype), 47) for dtype in (*dtypes, np.float16)]
    sources.append(np.resize([2.0**31, 2.0**32 - 1, 2.0**63, 2.0**64 - 2048, -(2.0**63), -(2.0**31), 255.9], 47))
    with rigged(variant=variant, threads=1):
        results = ff.jit(lambda sources: [x.astype(dtype) for x, dtype in product(sources, dtypes)])(sources)
    for (x, dtype), got in zip(product(sources, dtypes), results, strict=True):
        kept = in_range(x, dtype)
        np.testing.assert_array_equal(got[kept], x[kept].astype(dtype), f"from {x.dtype}", strict=True)


def test_every_float16_converts_exactly():
    halves = np.arange(2**16, dtype=np.uint16).view(np.float16)
    np.testing.assert_array_equal(ff.jit(lambda x: x.astype(np.float32))(halves), halves.astype(np.float32))


@pytest.mark.parametrize("dtype", FLOATS)
def test_extremes_pass_nan_on_from_any_place(dtype, variant):
    x = np.where(np.eye(38, 37), np.nan, -np.inf).astype(dtype)

    def extremes(x):
        return [f(a, axis) for a, axis in ((x, 1), (-x.T, 0)) for f in (np.max, np.min, np.argmax)]

    with rigged(variant=variant):
        np.testing.assert_array_equal(ff.jit(extremes)(x), extremes(x))


LONG_SUMS = {
    "sum": lambda x: x.sum(),
    "mean of columns": lambda x: x.reshape(-1, 4).mean(axis=0),
    "sum of rows": lambda x: x.reshape(2, -1).sum(axis=1),
    "sum backwards": lambda x: x[::-1].sum(),
    "dot": lambda x: x @ x,
    "gram": lambda x: x.reshape(-1, 4).T @ x.reshape(-1, 4),
    "wide gram": lambda x: x.reshape(-1, 32).T @ x.reshape(-1, 32),
    "long rows": lambda x: x.reshape(2, -1) @ x.reshape(2, -1).T,
}


@pytest.mark.parametrize("name", LONG_SUMS)
def test_long_float32_sums_stay_accurate(name):
    x = np.full(1 << 22, 0.1, np.float32)  # one running sum of these is off by 4%
    np.testing.assert_allclose(ff.jit(LONG_SUMS[name])(x), LONG_SUMS[name](x.astype(float)), rtol=3e-5)
