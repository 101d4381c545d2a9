import math
from collections import namedtuple

import numpy as np
import pytest

import fnn_functional as ff

W = np.random.default_rng(0).normal(size=(4, 4))


def sines(w):
    return np.sin(w).sum()


def with_entry(array, index, factor):
    array = array.copy()
    array[index] *= factor
    return array


@pytest.mark.parametrize("cost", [1e-200, 1e-10, 1, 1e8, 1e200])
@pytest.mark.parametrize("unit", [1e-30, 1e-8, 1, 1e9])
@pytest.mark.parametrize("start", [W, 0 * W], ids=["spread", "zeros"])
def test_the_verdict_does_not_depend_on_scale(cost, unit, start):
    def check(factor):
        return ff.check_grad(
            lambda w: cost * sines(w / unit + 1),
            lambda w: with_entry(cost / unit * np.cos(w / unit + 1), (2, 1), factor),
            unit * start,
        )

    assert check(1)
    (leaf,) = check(1.001).leaves
    assert leaf.count("wrong") == 1 and leaf.index(leaf.worst) == (2, 1)


@pytest.mark.parametrize("entry", range(4))
@pytest.mark.parametrize(("factor", "verdict"), [(1, "passed"), (0, "failed"), (1.001, "failed")])
def test_entries_of_one_leaf_may_have_any_scales(entry, factor, verdict):
    units, w = np.array([1e-9, 1, 1e9, 1]), np.array([1e-9, 1, 1e9, 1e-25])
    report = ff.check_grad(
        lambda w: sines(w / units), lambda w: with_entry(np.cos(w / units) / units, entry, factor), w
    )
    assert report.verdict == verdict


def test_a_tiny_wrong_gradient_fails():
    assert ff.check_grad(lambda w: 1e-9 * w**2, lambda w: 3e-9 * w, 1.0).verdict == "failed"
    assert ff.check_grad(lambda w: 1e-9 * w**2, lambda w: 2e-9 * w, 1.0)


@pytest.mark.parametrize("start", [0.5, 1e3, 1e7])
def test_a_missing_bounded_term_is_not_averaged_away(start):
    assert ff.check_grad(lambda w: w + np.sin(w), lambda w: 1.0, start).verdict == "failed"
    assert ff.check_grad(lambda w: w + np.sin(w), lambda w: 1 + np.cos(w), start)


@pytest.mark.parametrize(
    ("df", "words"),
    [
        (lambda w: -np.cos(w), "sign"),
        (lambda w: 2 * np.cos(w), "constant factor: the claimed slope is 2 times"),
        (lambda w: np.cos(w) / 16, "16 is the number of entries"),
        (lambda w: np.cos(w) * 50, "is 50 the number of rows"),
        (lambda w: np.cos(w).T, "transpose"),
        (lambda w: 0 * w, "missing term"),
        (lambda w: np.cos(w) * (w > 0), "missing term"),
        (lambda w: np.cos(w) - 0.01 * w, "missing term: the gradient lacks 0.01 × the parameter, as from an L2"),
        (lambda w: np.cos(w) - 0.01 * np.sign(w), "L1"),
        (lambda w: np.cos(w) - 0.1 * np.sin(3 * w), "missing term"),
        (lambda w: np.cos(w) * np.where(w > 0, 1, 3), "3 times the true one, in some entries"),
        (lambda w: with_entry(np.cos(w), (1, 2), 1.001), "one wrong entry, which is 1.001 times"),
        (lambda w: with_entry(np.cos(w), (1, 2), np.nan), "NaN in the claimed gradient"),
        (lambda w: with_entry(np.cos(w), (1, 2), np.inf), "infinity in the claimed gradient"),
    ],
)
def test_the_cause_is_named(df, words):
    report = ff.check_grad(sines, df, W)
    assert report.verdict == "failed" and words in report.cause and words in repr(report)


def test_nan_in_the_cost_fails_and_says_so():
    report = ff.check_grad(lambda w: np.log(w).sum(), lambda w: 1 / w, W)
    assert report.verdict == "failed" and "NaN in the cost" in repr(report)


def test_a_failure_names_the_leaf_the_index_and_both_values():
    report = ff.check_grad(
        lambda p: (p["a"][1] ** 2).sum() + p["b"],
        lambda p: {"a": (0.0, with_entry(2 * p["a"][1], (1, 0), 1.5)), "b": 1},
        {"a": (1.0, np.array([[1.0, 2.0], [3.0, 4.0]])), "b": 5},
    )
    assert [leaf.name for leaf in report.leaves] == ["params['a'][0]", "params['a'][1]", "params['b']"]
    assert report.leaves[1].cells()[3:6] == ("[1, 0]", "9", "6")
    assert "params['a'][1]" in repr(report) and "every coordinate" in repr(report)


def test_a_kink_passes_and_is_mentioned():
    report = ff.check_grad(lambda w: np.abs(w).sum(), np.sign, np.array([0.0, 1.0, -2.0]))
    assert report and "kink" in repr(report) and list(report.leaves[0].status) == ["kink", "right", "right"]


@pytest.mark.parametrize("distance", [1e-3, 1e-6, 1e-9, 1e-13, 0])
def test_a_nearby_kink_neither_alarms_nor_hides(distance):
    def f(w):
        return np.maximum(w - 1, 0).sum() + sines(w)

    w = 1 + np.array([distance, -distance])
    assert ff.check_grad(f, lambda w: (w > 1) + np.cos(w), w)
    assert ff.check_grad(f, lambda w: 1.01 * (w > 1) + np.cos(w), w).verdict == "failed"


def test_a_claim_for_one_point_must_lie_between_the_slopes_of_its_kink():
    assert ff.check_grad(abs, lambda w: 0.5, 0.0)
    assert ff.check_grad(abs, lambda w: 5.0, 0.0).verdict == "failed"


def test_a_slope_claimed_for_a_dead_unit_fails():
    for w in ([-1.0, 2.0], [-1.0, -2.0], [-1e-3, 2.0]):
        assert ff.check_grad(lambda w: np.maximum(w, 0).sum(), np.ones_like, np.array(w)).verdict == "failed"


def test_a_minimum_is_judged_beside_it():
    assert ff.check_grad(lambda w: ((w - W) ** 2).sum() + 1, lambda w: 2 * (w - W), W)
    assert ff.check_grad(lambda w: ((w - W) ** 2).sum() + 1, lambda w: 3 * (w - W), W).verdict == "failed"


@pytest.mark.parametrize("df", [np.cos, np.sin, np.zeros_like])
def test_a_check_that_decides_nothing_does_not_pass(df):
    report = ff.check_grad(lambda w: 1e20 + sines(w), df, W)
    assert not report and report.verdict == "undecided" and "rounding" in repr(report)


def test_a_large_offset_still_leaves_enough_digits():
    assert ff.check_grad(lambda w: 1e9 + sines(w), np.cos, W)
    assert ff.check_grad(lambda w: 1e9 + sines(w), lambda w: 1.01 * np.cos(w), W).verdict == "failed"


@pytest.mark.parametrize(
    "f",
    [
        lambda w: (1e7 + sines(w)) - 1e7,
        lambda w: sines(w.astype(np.float32)),
        lambda w: float(sines(w.astype(np.float32))),
        lambda w: round(sines(w), 7),
    ],
)
def test_hidden_rounding_is_measured(f):
    assert ff.check_grad(f, np.cos, W)
    assert ff.check_grad(f, lambda w: 1.1 * np.cos(w), W).verdict == "failed"


def test_a_float32_claim_is_held_to_its_own_digits():
    assert ff.check_grad(sines, lambda w: np.cos(w.astype(np.float32)), 10 * W)


def test_a_random_cost_is_undecided():
    rng = np.random.default_rng(0)
    report = ff.check_grad(lambda w: sines(w) + rng.normal(), np.cos, W)
    assert report.verdict == "undecided" and "randomness" in repr(report)


def test_a_step_may_leave_the_domain():
    w = np.array([1e-9, 1.0, 2.0])
    assert ff.check_grad(lambda w: sum(map(math.log, w)), lambda w: 1 / w, w)
    assert ff.check_grad(lambda w: sum(map(math.log, w)), lambda w: with_entry(1 / w, 0, 2), w).verdict == "failed"


@pytest.mark.parametrize("view", [W.T, W[::2, ::-1], W.astype(np.float32), (10 * W).astype(int)])
def test_any_layout_gives_the_result_of_a_copy_and_is_unchanged(view):
    def careless(w):
        w *= 2
        return sines(w)

    before, flags = view.copy(), repr(view.flags)
    reports = [ff.check_grad(careless, lambda w: 2 * np.cos(2 * w), w) for w in (view, view.astype(float, order="C"))]
    assert reports[0] and np.array_equal(reports[0].leaves[0].numeric, reports[1].leaves[0].numeric)
    assert np.array_equal(view, before) and repr(view.flags) == flags


def test_any_tree():
    Pair = namedtuple("Pair", "a b")
    params = {"z": Pair(2, None), "empty": np.zeros((0, 3)), "list": [1.0, 2.0]}

    def df(p):
        return {"z": Pair(sum(p["list"]), None), "empty": p["empty"], "list": np.full(2, p["z"].a)}

    assert ff.check_grad(lambda p: p["z"].a * sum(p["list"]), df, params)
    assert ff.check_grad(lambda p: 1.0, lambda p: (), ()).verdict == "undecided"


@pytest.mark.parametrize("seed", range(3))
def test_directions_narrow_down_to_the_one_wrong_entry(seed):
    w = np.random.default_rng(seed).uniform(-1, 1, size=(150, 100))
    report = ff.check_grad(sines, np.cos, w, seed=seed)
    assert report and report.method == "directions" and "random directions" in repr(report)
    (leaf,) = ff.check_grad(sines, lambda w: with_entry(np.cos(w), (77, 31), 1.001), w, seed=seed).leaves
    assert leaf.index(leaf.worst) == (77, 31) and "one wrong entry" in leaf.cause
    assert leaf.claimed.shape == leaf.numeric.shape == leaf.uncertainty.shape == leaf.indices.shape


def test_the_report_is_short_and_its_html_is_escaped():
    params = {f"<script>{i:02}": float(i + 1) for i in range(40)}
    report = ff.check_grad(lambda p: sum(p.values()), lambda p: dict.fromkeys(p, 1.0) | {"<script>39": 2}, params)
    assert len(repr(report).splitlines()) <= 17 and "<script>39" in repr(report)
    assert "<script>" not in report._repr_html_() and "&lt;script&gt;39" in report._repr_html_()


def test_numerical_grad():
    params = {"w": W.astype(np.float32), "tiny": 1e-8, "zero": np.zeros(2), "none": None}
    found = ff.numerical_grad(lambda p: sines(p["w"]) + math.log(p["tiny"]) + sines(1e6 * p["zero"]), params)
    np.testing.assert_allclose(found["w"], np.cos(params["w"].astype(float)), rtol=1e-7)
    np.testing.assert_allclose([found["tiny"], *found["zero"]], [1e8, 1e6, 1e6], rtol=1e-7)
    assert found["none"] is None and ff.numerical_grad(lambda w: max(w, 0), 0.0) == pytest.approx(0.5)


def test_check_vjp():
    def vjp(a, b, wrong=False):
        return {"product": a @ b}, lambda d: (d["product"] @ (b if wrong else b.T), a.T @ d["product"])

    assert ff.check_vjp(vjp, W, W + 1)
    report = ff.check_vjp(lambda a, b: vjp(a, b, wrong=True), W, W + 1)
    assert [(leaf.name, leaf.count("wrong")) for leaf in report.leaves] == [("primals[0]", 16), ("primals[1]", 0)]
    assert ff.check_vjp(lambda w: (np.sin(w), lambda d: d * np.cos(w)), W)
    assert ff.check_vjp(lambda w: (np.sin(w), lambda d: (d * np.cos(w),)), W)
    assert not ff.check_vjp(lambda w: (np.sin(w), lambda d: np.cos(w)), W)


@pytest.mark.parametrize(
    ("call", "error", "words"),
    [
        (lambda: ff.check_grad(np.sin, np.cos, W), ValueError, "f: must return one number"),
        (lambda: ff.check_grad(sines, W, W), TypeError, "df: expected a function"),
        (lambda: ff.check_grad(sines, lambda w: w.T, W[:2]), ValueError, "transpose"),
        (lambda: ff.check_grad(sines, lambda w: 1.0, W), ValueError, r"has shape \(4, 4\)"),
        (lambda: ff.check_grad(lambda p: p["a"], lambda p: {"b": 1}, {"a": 1}), ValueError, "df: .* structure"),
        (lambda: ff.check_grad(lambda w: None, np.cos, W), TypeError, "f's result"),
        (lambda: ff.check_grad(sines, np.cos, W + 0j), TypeError, "params: expected real"),
        (lambda: ff.check_grad(sines, np.cos, W, method="fast"), ValueError, "auto, coordinates, directions"),
        (lambda: ff.check_grad(lambda w: 1 / 0, np.cos, W), ZeroDivisionError, "division"),
        (lambda: ff.check_vjp(np.sin, W), TypeError, "output, pullback"),
        (lambda: ff.numerical_grad(lambda w: np.log(w).sum(), W), ValueError, "NaN"),
    ],
)
def test_bad_input(call, error, words):
    with pytest.raises(error, match=words):
        call()


def test_rounding_in_a_sum_that_cancels_does_not_hide_the_wrong_entry():
    w, factors = np.random.default_rng(258).normal(size=20_000), np.where(np.arange(20_000) == 7, 1.001, 1)
    report = ff.check_grad(lambda w: np.tanh(w).sum(), lambda w: factors / np.cosh(w) ** 2, w)
    (leaf,) = report.leaves
    assert not report and "one wrong entry" in report.cause and leaf.indices[leaf.worst] == 7
