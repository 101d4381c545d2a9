import io
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest

import fnn_functional as ff
from fnn_functional import plot

matplotlib = pytest.importorskip("matplotlib")
Figure = pytest.importorskip("matplotlib.figure").Figure

X = np.random.default_rng(0).normal(size=(40, 2))
Y = (X[:, 0] > 0).astype(int) + (X[:, 1] > 0)
MODEL = ff.mlp((2, 5, 3), "tanh", loss="ce")
PARAMS = ff.init(MODEL)
AWKWARD = ["$x^$ and $5", "_hidden", r"a\$b", "<b>&"]


@pytest.fixture
def ax():
    return Figure().subplots()


@pytest.fixture(scope="module")
def run():
    options = {"validation": (X[:9], Y[9:18]), "patience": 5, "metrics": ["accuracy"], "engine": "numpy"}
    return ff.train(MODEL, ff.adam(0.1), PARAMS, X, Y, epochs=30, **options)


def with_costs(run, costs):
    return replace(run, history={"cost": np.asarray(costs, float)}, best_epoch=None)


def texts(ax):
    """Draw the picture, and return the strings in it. Mathematics would come out as separate glyphs."""
    from xml.etree import ElementTree

    file = io.BytesIO()
    with matplotlib.rc_context({"svg.fonttype": "none"}):
        ax.figure.savefig(file, format="svg")
    elements = ElementTree.fromstring(file.getvalue()).findall(".//{*}text")
    return {(element.text or "").lstrip("\N{ZERO WIDTH SPACE}") for element in elements}


def in_view(ax, points):
    ax.figure.draw_without_rendering()
    places = (ax.transData - ax.transAxes).transform(points)
    return bool(((places > -1e-9) & (places < 1 + 1e-9)).all())


def class_at(ax, point):
    """The class whose colour in the legend is the background's at a point."""
    (image,) = ax.images
    left, right, bottom, top = image.get_extent()
    pixels = image.get_array()
    row, column = (point[1] - bottom) / (top - bottom), (point[0] - left) / (right - left)
    colour = pixels[int(row * pixels.shape[0]), int(column * pixels.shape[1])]
    assert image.origin == "lower"
    keys = zip(*ax.get_legend_handles_labels(), strict=True)
    (name,) = (name for handle, name in keys if np.allclose(handle.get_facecolor()[0, :3], colour))
    return name


def test_learning_curves_draw_the_history(run, ax):
    assert plot.learning_curves(run, ax=ax) is ax
    training, validation, best = ax.lines
    np.testing.assert_array_equal(training.get_xydata(), np.c_[1 : run.epochs + 1, run.history["cost"]])
    np.testing.assert_array_equal(validation.get_ydata(), run.history["validation_cost"])
    assert best.get_xdata()[0] == run.history["validation_cost"].argmin() + 1
    assert {"training", "validation", "best epoch", "epoch", "cost"} <= texts(ax)


def test_several_runs_keep_their_names_and_colours(run, ax):
    plot.learning_curves(dict.fromkeys(AWKWARD, replace(run, best_epoch=None)), "accuracy", ax=ax)
    assert set(AWKWARD) <= texts(ax)
    colours = [line.get_color() for line in ax.lines[:8]]
    assert colours[::2] == colours[1::2] and len(set(colours)) == 4
    np.testing.assert_array_equal(ax.lines[1].get_ydata(), run.history["validation_accuracy"])


def test_a_million_epochs_keep_their_spikes_gaps_and_ends(run, ax):
    costs = np.random.default_rng(0).uniform(1, 2, 10**6)
    costs[200_000:500_000] = np.nan
    costs[[350_000, 777_777, 888_888]] = 3, 90, 0.01
    (line,) = plot.learning_curves(with_costs(run, costs), ax=ax).lines
    epochs, values = line.get_data()
    assert len(epochs) < 5000
    np.testing.assert_array_equal(values, costs[epochs - 1])
    assert {1, 350_001, 777_778, 888_889, 10**6} <= set(epochs)
    assert epochs[line.get_markevery()].tolist() == [350_001]


@pytest.mark.parametrize(
    ("costs", "log", "scale"),
    [
        ([100, 1], None, "log"),
        ([100, 1], False, "linear"),
        ([2, 1], None, "linear"),
        ([2, 1], True, "log"),
        ([1, 1e-30, 0], None, "symlog"),
        ([1e90, 1e-90, 0], None, "symlog"),
        ([100, 1, -3], None, "linear"),
        ([100, 1, -3], True, "symlog"),
        ([0, 0], True, "linear"),
        ([2], None, "linear"),
    ],
)
def test_no_value_falls_off_the_axis(run, ax, costs, log, scale):
    plot.learning_curves(with_costs(run, costs), log=log, ax=ax)
    assert ax.get_yscale() == scale
    assert in_view(ax, list(enumerate(costs, 1)))


@pytest.mark.parametrize("costs", [[], [np.nan] * 3, [1, 1e50, 1e200, 1.7e308, np.inf]])
def test_what_cannot_be_drawn_is_a_gap(run, ax, costs):
    (line,) = plot.learning_curves(with_costs(run, costs), ax=ax).lines
    ax.figure.draw_without_rendering()
    assert np.isnan(line.get_ydata()).tolist() == [not cost < 1e100 for cost in costs]
    assert ax.get_xlim()[1] >= len(costs)


@pytest.mark.parametrize("y", [Y, Y[:, None], np.eye(3)[Y], Y.tolist()])
def test_regions_have_the_predicted_class(ax, y):
    model, params = ff.mlp((2, 3), loss="ce"), ((np.array([[-1.0, 1, 0], [0, 0, 1]]), np.zeros(3)),)
    assert plot.decision_boundary(model, params, X, y, ax=ax) is ax
    assert [class_at(ax, point) for point in [(-1, -1), (1, -1), (0.2, 1)]] == ["0", "1", "2"]
    points, *keys = ax.collections[-4:]
    np.testing.assert_array_equal(points.get_offsets(), X)
    np.testing.assert_array_equal(points.get_facecolor(), [keys[label].get_facecolor()[0] for label in Y])
    assert in_view(ax, X)


@pytest.mark.parametrize(("loss", "low", "high", "edge"), [("bce", 0, 1, 0), ("mse", -1, 1, 0), ("mse", 0, 1, 0.5)])
def test_one_output_divides_where_it_should(ax, loss, low, high, edge):
    params = ((np.array([[1], [0]], np.float32), np.zeros(1, np.float32)),)
    plot.decision_boundary(ff.mlp((2, 1), loss=loss), params, X, np.where(Y, high, low), ax=ax)
    np.testing.assert_allclose(ax.collections[0].get_paths()[0].vertices[:, 0], edge, atol=1e-5)
    assert [class_at(ax, (edge + side, 0)) for side in (-0.1, 0.1)] == [str(low), str(high)]


def test_columns_and_classes_are_named_in_plain_text(ax):
    frame = pytest.importorskip("pandas").DataFrame(X, columns=["$ in, $ out", 7])
    plot.decision_boundary(MODEL, PARAMS, frame, Y, classes=AWKWARD[:3], ax=ax)
    assert {"$ in, $ out", "7", *AWKWARD[:3]} <= texts(ax)


def test_one_point_and_a_model_with_no_opinion(ax):
    plot.decision_boundary(MODEL, ff.tree_map(np.zeros_like, PARAMS), [[0, 5]], [2], ax=ax)
    assert in_view(ax, [[0, 5]]) and class_at(ax, (0, 5)) == "0"


def test_gradient_errors_show_which_leaf_is_wrong_and_by_how_much(ax):
    def f(tree):
        return sum((leaf * leaf).sum() for leaf in tree.values())

    def df(tree):
        return {"$a^$": 2 * tree["$a^$"], "b": 2.5 * tree["b"]}

    report = ff.check_grad(f, df, {"$a^$": np.array([1.0, 2, 3]), "b": np.array([1.0, 2])})
    assert plot.gradient_errors(report, ax=ax) is ax
    right, wrong = (line.get_xydata() for line in ax.lines)
    assert right[:, 1].tolist() == [0] * 3 and right[:, 0].max() < 1e-8
    np.testing.assert_allclose(wrong, [[0.1, 1], [0.2, 1]])
    assert in_view(ax, np.r_[right, wrong])
    assert {"Gradient check failed", "right", "wrong", *(leaf.name for leaf in report.leaves)} <= texts(ax)


@pytest.mark.parametrize(("slope", "label"), [(np.nan, "not finite"), (np.inf, "not finite"), (1e308, "wrong")])
def test_a_wild_slope_is_marked(ax, slope, label):
    plot.gradient_errors(ff.check_grad(np.sum, lambda w: np.array([1, slope]), np.ones(2)), ax=ax)
    assert label in texts(ax)


def test_a_kink_is_not_drawn_as_wrong(ax):
    model = ff.mlp((2, 3, 1))
    plot.gradient_errors(ff.check_model(model, ff.init(model), [[0, 0]], [1]), ax=ax)
    assert texts(ax) & {"kink or rounding", "wrong"} == {"kink or rounding"}


def test_layer_sizes_agree_with_the_public_functions(ax):
    model = ff.mlp((2, 4, 4, 3), "tanh", loss="ce", l2=0.1, layer_norm=True, residual=True)
    params = ff.init(model)
    assert plot.layer_sizes(replace(model, dropout=0.5), params, X, Y, ax=ax) is ax
    activations, deltas, weights = (line.get_ydata() for line in ax.lines)

    def size(array):
        return np.sqrt(np.mean(np.square(array)))

    def output_of(layer):
        width = model.sizes[layer]
        cut = ff.mlp((*model.sizes[: layer + 1], width), "tanh", layer_norm=True, residual=True)
        return ff.forward(cut, (*params[:layer], (np.eye(width), np.zeros(width))), X)

    rows = [ff.grad(model, params, x, y) for x, y in zip(X, Y, strict=True)]
    np.testing.assert_allclose(activations, [*map(size, (output_of(1), output_of(2), ff.forward(model, params, X)))])
    np.testing.assert_allclose(deltas, [size([row[layer][1] for row in rows]) for layer in range(3)])
    np.testing.assert_allclose(weights, [size(layer[0]) for layer in ff.grad(model, params, X, Y)])


@pytest.mark.parametrize(("gain", "overflows"), [(0, False), (0.1, False), (30, True)])
def test_fifty_layers_that_die_vanish_or_explode(ax, gain, overflows):
    model = ff.mlp((2, *[8] * 49, 3), "elu", loss="ce")
    plot.layer_sizes(model, ff.tree_map(lambda p: gain * p, ff.init(model, dtype="float32")), X, Y, ax=ax)
    assert ("overflow" in texts(ax)) == overflows
    points = np.concatenate([line.get_xydata() for line in ax.lines[:3]])
    assert len(points) == 150 and in_view(ax, points[~np.isnan(points[:, 1])])


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda run, ax: plot.learning_curves(run.history, ax=ax), TypeError, "run: expected a run"),
        (lambda run, ax: plot.learning_curves({}, ax=ax), ValueError, "no runs"),
        (lambda run, ax: plot.learning_curves(run, "loss", ax=ax), ValueError, "name: .*'loss'.*accuracy"),
        (lambda run, ax: plot.learning_curves(run, ax=ax.figure), TypeError, "ax: .*Figure"),
        (lambda run, ax: plot.gradient_errors(run, ax=ax), TypeError, "report: .*Run"),
        (lambda run, ax: plot.layer_sizes(MODEL, run, X, Y, ax=ax), TypeError, "Pass its .params"),
        (lambda run, ax: plot.layer_sizes(MODEL, PARAMS, X * np.nan, Y, ax=ax), ValueError, "x: NaN"),
    ],
)
def test_bad_arguments_draw_nothing(run, ax, call, error, message):
    with pytest.raises(error, match=message):
        call(run, ax)
    assert not ax.has_data()


@pytest.mark.parametrize(
    ("model", "changes", "message"),
    [
        (ff.mlp((3, 2)), {}, "2 inputs"),
        (MODEL, {"x": X * np.inf}, "x: -?inf at row 0"),
        (MODEL, {"y": Y[1:]}, "y: expected shape"),
        (MODEL, {"y": Y + 1}, "from 0 to 2"),
        (MODEL, {"classes": ["a", "b"]}, "each of the 3 classes"),
        (MODEL, {"params": ff.tree_map(lambda p: p * np.nan, PARAMS)}, "not finite"),
        (ff.mlp((2, 1)), {"y": X[:, 0]}, "40 different values"),
        (ff.mlp((2, 2), loss="bce"), {"y": X > 0}, "one class a row"),
        (ff.mlp((2, 2), loss="gaussian_nll"), {}, "means and variances"),
    ],
)
def test_what_has_no_boundary_is_refused(ax, model, changes, message):
    with pytest.raises(ValueError, match=message):
        plot.decision_boundary(model, **{"params": ff.init(model), "x": X, "y": Y, **changes}, ax=ax)
    assert not ax.has_data()


def test_without_ax_each_call_makes_its_own_figure(run):
    pyplot = pytest.importorskip("matplotlib.pyplot")
    pyplot.switch_backend("agg")
    figures = [plot.learning_curves(run).figure for _ in range(2)]
    assert figures[0] is not figures[1] and all(pyplot.fignum_exists(figure.number) for figure in figures)
    for figure in figures:
        pyplot.close(figure)


def test_a_missing_extra_gives_the_install_command():
    code = (
        "import sys; sys.modules['matplotlib'] = None; import fnn_functional as ff; from fnn_functional import plot;"
        "model = ff.mlp((1, 1)); plot.layer_sizes(model, ff.init(model), [[1]], [1])"
    )
    assert (
        'pip install ".[plot]"' in subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stderr
    )
