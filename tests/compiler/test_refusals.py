"""What cannot be compiled raises TraceError, and the message says what to write in its place."""

import math
import operator
from types import SimpleNamespace

import numpy as np
import pytest

import fnn_functional as ff
from fnn_functional.compiler import graph

X = np.arange(6.0).reshape(2, 3)

# The source of a function of `a`, and a part of the advice.
REFUSED = {
    "1 if a.sum() > 0 else 2": "np.where",
    "max(a[0, 0], 0)": "np.maximum",
    "a.any() and a.all()": "`&`",
    "0 in a[0]": "np.where",
    "float(a.sum())": "astype",
    "int(a.sum())": "astype",
    "round(a.sum())": "astype",
    "math.exp(a.sum())": "NumPy's functions",
    "math.floor(a.sum())": "NumPy's functions",
    "a.sum().item()": "Keep it an array",
    "a.tolist()": "Keep it an array",
    "f'{a.sum():.2f}'": "ff.scan",
    "{a.argmax(): 1}": "dict key",
    "range(a.argmax())": "cannot be a size",
    "[1, 2][a.argmax()]": "like=rows",
    "a[: a.argmax()]": "slice bound",
    "a.reshape(a.argmax())": "cannot be a size",
    "X[a.argmax(axis=0)]": "like=rows",
    "np.asarray(a)": "Use it as it is",
    "np.array([a, a])": "np.stack",
    "np.float32(a.sum())": "astype",
    "np.random.default_rng(0).normal(a)": "ff.normal",
    "operator.setitem(a, 0, 1)": "np.where or np.concatenate",
    "operator.setitem(np.zeros((2, 3)), 0, a[0])": "np.stack",
    "operator.iadd(a, 1)": "`a = a + b`",
    "operator.imatmul(a, np.eye(3))": "`a = a @ b`",
    "operator.iadd(np.zeros((2, 3)), a)": "`a = a + b`",
    "np.exp(a, out=a)": "Assign the result",
    "np.sum(a, 0, out=np.zeros(3))": "'out'",
    "np.clip(a, 0, 1, out=a)": "'out'",
    "a.sum(where=a > 0)": "'where'",
    "np.exp(a, where=a > 0)": "np.where",
    "np.add.accumulate(a)": "np.add.accumulate",
    "np.multiply.reduce(a)": "np.multiply.reduce",
    "a.reshape(3, 2, order='F')": "'order'",
    "a.ravel('F')": "np.ravel",
    "np.einsum('ij->j', a)": "with @",
    "np.cumsum(a)": "np.tri",
    "a.prod()": "np.log",
    "a.sort()": "what-compiles.md",
    "np.linalg.inv(a)": "np.linalg.inv",
    "np.fft.fft(a)": "outside the traced function",
    "np.nextafter(a, 1)": "nextafter",
    "np.linalg.norm(a, 2)": "abs, ** and sum",
    "np.round(a, -1)": "np.rint",
    "np.dot(a, np.ones((2, 3, 4)))": "Use @",
    "np.where(a > 0)": "Shapes cannot depend on values",
    "a[a > 0]": "np.where(mask, a, 0)",
    "a[[0, 1], 0]": "two steps",
    "a.astype(np.float16) + 1": "np.float32",
    "a * 1j": "float32, float64",
    "a + np.ma.array(X)": "plain array",
    "{1, 2}": "cannot return a set",
}


@pytest.mark.parametrize("source", REFUSED)
def test_the_refusal_gives_advice(source):
    function = eval(f"lambda a: {source}", {"np": np, "math": math, "operator": operator, "X": X})
    with pytest.raises(ff.TraceError) as refusal:
        ff.jit(function)(X)
    assert REFUSED[source] in str(refusal.value)


@pytest.mark.parametrize(
    "function",
    [
        lambda a: a + a.T,
        lambda a: a @ a,
        lambda a: a[2],
        lambda a: a[0, 0, 0],
        lambda a: a[[0, 2]],
        lambda a: a.reshape(4),
        lambda a: a.sum(2),
        lambda a: a[:0].max(),
        lambda a: a & a,
        lambda a: np.concatenate([a, a.T]),
        lambda a: np.stack([a, a[:1]]),
        lambda a: a.astype(np.uint8) + 300,
        lambda a: a.argmax((0, 1)),
        lambda a: len(a.sum()),
        lambda a: a.missing,
    ],
)
def test_a_mistake_raises_what_numpy_raises(function):
    with pytest.raises((ValueError, TypeError, IndexError, OverflowError, AttributeError)) as plain:
        function(X)
    with pytest.raises(plain.type) as compiled:
        ff.jit(function)(X)
    assert not isinstance(compiled.value, ff.TraceError)


def test_in_place_operators_on_single_numbers_only_rebind_the_name():
    def total(a):
        first = result = a[0, 1]
        result += a.sum()
        return first, result

    assert ff.jit(total)(X) == total(X) == (1, 16)


@pytest.mark.parametrize(
    "use",
    [lambda kept: kept + 1, lambda kept: ff.jit(lambda a: a + kept)(X), lambda kept: ff.jit(lambda a: kept)(X)],
    ids=["outside", "in another trace", "returned by another"],
)
def test_a_tracer_that_escaped_is_refused(use):
    kept = []
    ff.jit(kept.append)(X)
    with pytest.raises(ff.TraceError, match="(?i)return it"):
        use(*kept)


def test_a_long_python_loop_is_refused(monkeypatch):
    monkeypatch.setattr(graph, "MAX_NODES", 500)
    with pytest.raises(ff.TraceError, match="over 500 array operations.*ff.fold"):
        ff.jit(lambda a: sum([a] * 600))(X)


@pytest.mark.parametrize("source", [range, lambda count: iter(range(count))], ids=["counted", "streamed"])
@pytest.mark.parametrize(
    "step, state, message",
    [
        (lambda s, _: {"w": np.concatenate([s["w"], X])}, {"w": X}, r"state\['w'\] from float64\[\d+, 3\] to"),
        (lambda s, _: s.astype(np.float32 if s.dtype == float else float), X, "from float.* to float"),
        (lambda s, _: [*s, X], [], "structure"),
        (lambda s, _: s + "!", "text", "a str"),
    ],
    ids=["shape", "dtype", "structure", "text"],
)
def test_a_carry_that_keeps_changing_is_refused(step, state, message, source):
    with pytest.raises(ff.TraceError, match=message):
        ff.fold(ff.jit(step), state, source(10))


def test_outputs_that_cannot_be_stacked_are_refused():
    with pytest.raises(ff.TraceError, match="short last batch"):
        ff.scan(ff.jit(lambda state, batch: (state, batch[0])), None, ff.batches(np.ones((5, 2)), size=3))


def test_a_refusal_leaves_the_function_usable():
    function = ff.jit(lambda a, branch: (1 if a.sum() else 0) if branch else a.sum())
    with pytest.raises(ff.TraceError):
        function(X, True)
    assert function(X, False) == 15


@pytest.mark.parametrize("array", [np.ma.masked_less(X, 1), X.view(np.matrix)], ids=["masked", "matrix"])
def test_an_array_with_arithmetic_of_its_own_is_no_argument(array):
    with pytest.raises(ff.TraceError, match="a: a .* has arithmetic of its own"):
        ff.jit(lambda a: a * a)(array)


class Box:
    number = 1


@pytest.mark.parametrize("thing", [Box(), SimpleNamespace(number=1), {1}, np.random.default_rng(0)])
def test_an_object_that_could_change_unseen_is_no_argument_or_item(thing):
    with pytest.raises(ff.TraceError, match="can change unseen"):
        ff.jit(lambda a, thing: a)(X, thing)
    with pytest.raises(ff.TraceError, match="can change unseen"):
        ff.fold(ff.jit(lambda a, thing: a), X, [thing])


def test_a_required_error_of_the_users_own_class_is_raised_as_it_is():
    class Outside(Exception):
        def __init__(self, low, high):
            super().__init__(f"outside {low} to {high}")

    check = ff.jit(lambda a: ff.require(a < 1, Outside(0, 1)))
    for _ in range(2):
        with pytest.raises(Outside, match="^outside 0 to 1$"):
            check(X)
