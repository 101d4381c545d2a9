from dataclasses import replace

import numpy as np
import pytest
from hypothesis import Phase, given, settings

import fnn_functional as ff
from benchmarks.checker_cases import BUGS
from benchmarks.checker_study import study
from fnn_functional.checks.stacked import _Stack
from fnn_functional.nn import network
from fnn_functional.testing import assert_gradients, assert_passes, problems

X, Y = np.random.default_rng(0).normal(size=(2, 6, 3))
WRONG_TANH = ff.Activation(np.tanh, lambda z: 1 - z * z, name="wrong")


def check(model, x=X, y=Y, **options):
    return ff.check_model(model, ff.init(model), x, y, **options)


def test_a_sample_of_the_study():
    _, counts = study(seed=2, cases=3 * len(BUGS), peers=False)
    assert counts["correct", "check_model", "passed"] == counts["planted", "check_grad", "failed"] == 3 * len(BUGS)
    assert counts["correct", "check_grad", "failed"] == counts["pieces", "check_model", "not named"] == 0
    assert counts["pieces", "check_model", "named"] > 0


def test_a_float32_network_passes_and_is_left_alone():
    model = ff.mlp((3, 5, 3), "tanh")
    params = ff.tree_map(np.asfortranarray, ff.init(model, dtype="float32"))
    before = ff.ravel(params)[0]
    report = ff.check_model(model, params, X.astype(np.float32), Y.tolist())
    assert report and all(leaf.count("right") == len(leaf.status) for leaf in report.leaves)
    assert report.leaves[-1].name == "x" and np.array_equal(ff.ravel(params)[0], before)


def test_relu_on_its_kink_passes_and_says_so():
    report = check(ff.mlp((2, 4, 4, 1)), [[0, 0]], [1])
    assert report and "kink" in repr(report)


def test_a_wrong_slope_is_found_from_a_kink():
    relu = ff.activation("relu")
    report = check(ff.mlp((2, 8, 1), ff.Activation(relu.value, lambda z: 2.0 * (z > 0))), [[0, 0]], [1])
    assert report.verdict == "failed" and "hidden layer 0" in report.piece


def test_two_kinks_that_cancel_are_no_alarm():
    one, zero = np.ones((1, 1)), np.zeros(1)
    assert ff.check_model(ff.mlp((1, 1, 1, 1), "leaky_relu"), ((one, zero), (-one, zero), (one, zero)), [[0]], [1])


def test_a_slope_that_is_wrong_only_at_zero_is_not_excused_by_kinks_elsewhere():
    softplus = ff.activation("softplus")
    naive = ff.Activation(softplus.value, lambda z: softplus.derivative(z) * (z != 0))
    report = check(ff.mlp((2, 4, 4, 1), ("relu", naive)), [[0, 0]], [1])
    assert report.verdict == "failed" and "hidden layer 1" in report.piece


@pytest.mark.parametrize("hidden", ["tanh", WRONG_TANH])
def test_a_saturated_model_is_judged_at_a_random_point(hidden):
    model = ff.mlp((3, 4, 2), hidden, loss="ce")
    first, (weight, _) = ff.init(model)
    report = ff.check_model(model, (first, (weight, np.array([900.0, -900.0]))), X, np.zeros(6))
    assert report.verdict == ("passed" if hidden == "tanh" else "failed")


def test_a_cost_that_is_always_zero_is_undecided():
    assert check(ff.mlp((3, 4, 3), "tanh"), weights=np.zeros(6)).verdict == "undecided"


@pytest.mark.parametrize(
    ("pieces", "name"),
    [
        ({"hidden": (WRONG_TANH, "relu")}, "the activation of hidden layer 0, Activation(wrong)"),
        ({"hidden": ("relu", WRONG_TANH)}, "the activation of hidden layer 1, Activation(wrong)"),
        ({"output": WRONG_TANH}, "the output activation, Activation(wrong)"),
        ({"loss": replace(ff.loss("mse"), derivative=lambda p, y: p - y)}, "the loss, Loss(mse)"),
        (
            {"hidden": (ff.Activation(np.sqrt, name="root"), "relu")},
            "the activation of hidden layer 0, Activation(root)",
        ),
    ],
)
@pytest.mark.parametrize("method", ["coordinates", "directions"])
def test_the_faulty_piece_is_named(pieces, name, method):
    report = check(ff.mlp((3, 4, 4, 3), **pieces), method=method)
    assert report.verdict == "failed" and report.piece == name and name in repr(report)


def test_a_factor_of_the_rows_is_recognised():
    mse = ff.loss("mse")
    report = check(ff.mlp((3, 4, 3), loss=replace(mse, derivative=lambda p, y: mse.derivative(p, y) / len(y))))
    assert "6 is the number of rows" in report.cause


def test_nan_in_the_data_is_not_blamed_on_a_piece():
    report = check(ff.mlp((3, 4, 3)), x=np.where(X > 1, np.nan, X))
    assert report.verdict == "failed" and "x holds NaN" in repr(report) and report.piece is None
    report = check(ff.mlp((3, 4, 3)), y=np.where(Y > 1, np.nan, Y))
    assert report.verdict == "failed" and "y holds NaN" in repr(report) and report.piece is None


def test_the_gradient_for_the_inputs_is_checked(monkeypatch):
    right = network.backward_pass

    def doubled(*arguments, **options):
        signals, d_x = right(*arguments, **options)
        return signals, 2 * d_x

    monkeypatch.setattr(network, "backward_pass", doubled)
    assert [leaf.name for leaf in check(ff.mlp((3, 4, 3))).leaves if leaf.count("wrong")] == ["x"]


@given(problems())
def test_built_in_models_take_the_stacked_pass(problem):
    calls, shifted = [], _Stack.shifted
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(_Stack, "shifted", lambda *arguments: calls.append(arguments[1]) or shifted(*arguments))
        assert_gradients(*problem)
    leaves = list(range(len(ff.tree_leaves(problem.params)) + 1))
    assert calls[: 2 * len(leaves)] == 2 * leaves  # the trial, and then the check itself


def test_pieces_that_cannot_be_stacked_are_still_checked():
    slopes, scales = np.array([0.1, 0.2, 0.3, 0.4]), np.arange(1.0, 7.0)
    per_unit = ff.Activation(lambda z: np.sin(slopes * z), lambda z: slopes * np.cos(slopes * z))
    per_row = ff.Loss(lambda p, y: scales * (p * y).sum(axis=1), lambda p, y: scales[:, None] * y)
    centred = ff.Loss(lambda p, y: ((p - p.mean(axis=0)) ** 2).sum(axis=1), lambda p, y: 2 * (p - p.mean(axis=0)))
    for pieces in ({"hidden": per_unit}, {"loss": per_row}, {"loss": centred}):
        assert_passes(check(ff.mlp((3, 4, 3), **pieces)))
    assert not check(ff.mlp((3, 4, 3), replace(per_unit, derivative=np.cos)))


def test_a_middling_model_is_checked_in_every_coordinate_and_a_large_one_by_directions():
    x, y = np.random.default_rng(1).normal(size=(8, 64)), np.arange(8)
    report = check(ff.mlp((64, 20, 10, 10), "sigmoid", loss="ce"), x, y)
    assert (
        report and report.method == "coordinates" and sum(leaf.count("right") for leaf in report.leaves) == 1620 + 512
    )
    report = check(ff.mlp((64, 100, 10), loss="ce"), x, y)
    assert report and report.method == "directions"


def test_check_activation():
    assert ff.check_activation(WRONG_TANH).verdict == "failed"
    assert "kink" in repr(ff.check_activation("relu"))
    assert ff.check_activation(ff.Activation(np.abs, lambda z: np.where(z == 0, 1, np.sign(z))))
    assert ff.check_activation(ff.Activation(np.abs, lambda z: np.where(z == 0, 5, np.sign(z)))).verdict == "failed"
    assert ff.check_activation(ff.Activation(np.log, np.reciprocal), [0.5, 2.0])
    assert "NaN" in ff.check_activation(ff.Activation(np.log, np.reciprocal)).cause
    assert "elementwise" in ff.check_activation(ff.Activation(lambda z: z - z.mean(), np.ones_like)).cause
    wrong_below = ff.Activation(lambda z: np.maximum(z, 0.01 * z), lambda z: np.where(z > 0, 1, 0.02))
    assert "2 times the true one, in some entries" in ff.check_activation(wrong_below).cause


def test_a_textbook_formula_that_underflows_is_no_alarm():
    softplus = ff.Activation(lambda z: np.log(1 + np.exp(z)), lambda z: 1 / (1 + np.exp(-z)))
    assert_passes(ff.check_activation(softplus, np.linspace(-100, 100, 401)))


def test_check_loss():
    log_loss = ff.Loss(lambda p, y: -(y * np.log(p)).sum(axis=1), lambda p, y: -y / p)
    assert ff.check_loss(log_loss) and ff.check_loss("ce", X, [0, 1, 2, 0, 1, 2])
    assert ff.check_loss(replace(log_loss, derivative=lambda p, y: y / p)).cause == "a wrong sign"
    assert not ff.check_loss(replace(ff.huber(), derivative=lambda p, y: p - y))


@pytest.mark.parametrize(
    ("call", "error", "words"),
    [
        (lambda: ff.check_model("model", (), X, Y), TypeError, "model: expected"),
        (lambda: check(ff.mlp((2, 3))), ValueError, "x: the model takes 2"),
        (lambda: check(ff.mlp((3, 3)), seed=-1), ValueError, "seed"),
        (lambda: ff.check_activation(np.tanh), TypeError, "ff.Activation"),
        (lambda: ff.check_activation("tahn"), ValueError, "tanh"),
        (lambda: ff.check_loss("mse", X), ValueError, "both"),
        (lambda: ff.check_loss("mse", X[0], Y[0]), ValueError, "prediction: expected"),
        (lambda: ff.check_loss("mse", X, Y[:2]), ValueError, "y: prediction has 6 rows"),
        (lambda: assert_passes(True), TypeError, "report"),
    ],
)
def test_bad_input(call, error, words):
    with pytest.raises(error, match=words):
        call()


def test_a_property_test_of_a_wrong_piece_prints_the_report():
    @settings(phases=[Phase.generate])
    @given(problems(hidden=WRONG_TANH, sizes=(2, 3, 1), loss="mse"))
    def users_test(problem):
        assert_gradients(*problem)

    with pytest.raises(AssertionError, match="Faulty piece: the activation of hidden layer 0"):
        users_test()


@given(
    problems(
        loss=ff.Loss(lambda p, y: (np.exp(p) - y * p).sum(axis=1), lambda p, y: np.exp(p) - y),
        targets=lambda rng, shape: rng.poisson(2, shape),
        dtype="float32",
        rows=5,
    )
)
def test_strategies_take_a_users_loss_and_targets(problem):
    assert problem.y.dtype.kind == "i" and len(problem.x) == 5 and problem.params[0][0].dtype == np.float32
    assert_gradients(*problem)
