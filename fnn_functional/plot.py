"""Pictures of runs, models and gradient checks, on matplotlib. Each function takes `ax=` and returns it."""

from collections.abc import Mapping, Sequence
from itertools import pairwise
from typing import TYPE_CHECKING, Any

import numpy as np

from fnn_functional.checks.report import LeafReport, Report
from fnn_functional.core.arrays import as_numbers, check_finite
from fnn_functional.core.errors import import_extra, look_up
from fnn_functional.loops.run import Run
from fnn_functional.nn.activations import Softmax, sigmoid
from fnn_functional.nn.backprop import backward_pass, layer_gradient, loss_delta, penalized, prediction_for_loss, record
from fnn_functional.nn.inputs import check_targets, checked_data, converted_batch, shaped_inputs
from fnn_functional.nn.model import Model, Params
from fnn_functional.nn.network import forward
from fnn_functional.nn.params import as_params
from fnn_functional.optim.parts import global_norm

if TYPE_CHECKING:
    from matplotlib.axes import Axes

__all__ = ["decision_boundary", "gradient_errors", "layer_sizes", "learning_curves"]

_STRETCHES = 1000  # more than a picture has pixels across
_GRID = 300
_LARGEST = 1e100  # matplotlib's margins and ticks overflow well before the numbers do
_LONGEST_LEGEND = 20
_LONGEST_NAME = 40
_ROUNDING = 1e-16
_VERDICTS = {  # for each label: the statuses that it covers, a colour and a marker
    "right": (["right", "zero"], "C0", "o"),
    "kink or rounding": (["kink", "rounding"], "C1", "s"),
    "wrong": (["wrong"], "C3", "D"),
}


def learning_curves(
    run: Run | Mapping[Any, Run], name: str = "cost", *, log: bool | None = None, ax: "Axes | None" = None
) -> "Axes":
    """Draw `history[name]` against the epoch, with its validation figure and the best epoch where the run has them.

    `run` may be a dict from labels to runs. `log=None` takes a log axis for positive figures that span a factor of 20.

    >>> import fnn_functional as ff
    >>> from matplotlib.figure import Figure
    >>> model = ff.mlp((1, 1))
    >>> run = ff.train(model, ff.sgd(0.1), ff.init(model), [[0], [1]], [1, 3], epochs=200, engine="numpy")
    >>> learning_curves(run, ax=Figure().subplots()).get_yscale()
    'log'
    """
    runs = run if isinstance(run, Mapping) else {None: run}
    if not runs:
        raise ValueError("run: the dict holds no runs.")
    for one in runs.values():
        if not isinstance(one, Run):
            got = type(one).__name__ if one is run else f"a dict that holds {type(one).__name__}"
            raise TypeError(f"run: expected a run from ff.train, or a dict of them; got {got}.")
        look_up("name", name, one.history)
    ax = _axes(ax)
    alone, drawn = isinstance(run, Run), []
    for label, one in runs.items():
        colour = None
        for key in (name, f"validation_{name}"):
            if key in one.history:
                epochs, values = _thinned(one.history[key])
                if alone:
                    _curve(ax, epochs + 1, values, label=_text("validation" if key != name else "training"))
                elif key == name:
                    colour = _curve(ax, epochs + 1, values, label=_text(label))
                else:
                    _curve(ax, epochs + 1, values, color=colour, linestyle="--")
                drawn.append(values)
        if one.best_epoch is not None:
            ax.axvline(one.best_epoch + 1, color=colour or "grey", linestyle=":", label="best epoch" if alone else "")
    if not alone and len(drawn) > len(runs):
        ax.plot([], [], color="grey", linestyle="--", label="validation")
    finite = _finite(np.concatenate(drawn))
    if log is None:
        log = bool(finite.any() and finite.min() >= 0 and finite.max() / 20 >= finite[finite > 0].min())
    if log:
        _log_scale(ax.set_yscale, finite)
    # The axis spans the whole run, even where its figures are missing.
    ax.update_datalim([(1, 1), (max(1, *(one.epochs for one in runs.values())), 1)], updatey=False)
    ax.locator_params(axis="x", integer=True, min_n_ticks=1)
    return _finished(ax, "epoch", _text(name))


def decision_boundary(
    model: Model, params: Params, x: Any, y: Any, *, classes: Sequence[Any] | None = None, ax: "Axes | None" = None
) -> "Axes":
    """Colour the plane by the class that a model with two inputs predicts, and draw the (rows, 2) points x on it.

    With several outputs, y holds class numbers or one row of probabilities for each row. With one output, the
    boundary is at 0.5 for a sigmoid, and otherwise halfway between y's two values. `classes` names them in the legend.

    >>> import fnn_functional as ff
    >>> from matplotlib.figure import Figure
    >>> model = ff.mlp((2, 4, 1), loss="bce")
    >>> ax = Figure().subplots()
    >>> ax = decision_boundary(model, ff.init(model), [[0, 0], [1, 1]], [0, 1], classes=["no", "yes"], ax=ax)
    >>> ax.get_legend_handles_labels()[1]
    ['no', 'yes']
    """
    params = as_params(model, params)
    if model.sizes[0] != 2:
        raise ValueError(f"model: a plane needs a model with 2 inputs; this one takes {model.sizes[0]}.")
    points = np.atleast_2d(shaped_inputs(model, x))
    check_finite("x", points, params[0][0].dtype)
    labels, names, threshold = _classes(model, y, len(points))
    if classes is not None:
        if isinstance(classes, str) or len(classes) != len(names):
            raise ValueError(f"classes: expected a name for each of the {len(names)} classes; got {classes!r:.60}.")
        names = list(classes)
    across, up = map(_grid_line, points.T.astype(np.float64))
    scores = np.stack([_scores(model, params, np.stack(np.broadcast_arrays(across, v), 1), threshold) for v in up])
    if not np.isfinite(scores).all():
        raise ValueError("params: the model's outputs are not finite on this part of the plane.")

    ax = _axes(ax)
    colours, winners = _colours(len(names)), scores.argmax(axis=-1)
    extent = (across[0], across[-1], up[0], up[-1])
    ax.imshow(colours[winners], extent=extent, origin="lower", aspect="auto", alpha=0.25, interpolation="nearest")
    runner_up, top = np.moveaxis(np.partition(scores, -2, axis=-1)[..., -2:], -1, 0)
    for winner in np.unique(winners)[:-1]:  # the last region's edges are all drawn by its neighbours
        lead = scores[..., winner] - np.where(winners == winner, runner_up, top)
        ax.contour(across, up, lead, levels=[0], colors="0.3", linewidths=0.8)
    style = {"s": np.clip(10_000 / len(points), 1, 30), "edgecolors": "white", "linewidths": 0.5 * (len(points) < 2000)}
    # One collection in the rows' order, so that no class hides another. The empty ones are for the legend.
    ax.scatter(points[:, 0], points[:, 1], c=colours[labels], zorder=3, rasterized=len(points) > 5000, **style)
    for colour, name in zip(colours, names, strict=True):
        ax.scatter([], [], color=colour, label=_text(name))
    columns = getattr(x, "columns", ("x[:, 0]", "x[:, 1]"))
    return _finished(ax, *map(_text, columns))


def gradient_errors(report: Report, *, ax: "Axes | None" = None) -> "Axes":
    """Draw a gradient check: a row for each leaf, and a dot for each |claimed - numeric|, coloured by its verdict.

    Errors are shares of the leaf's largest slope. A grey bar reaches to the largest uncertainty of the finite
    differences, kinks aside.

    >>> import fnn_functional as ff
    >>> from matplotlib.figure import Figure
    >>> report = ff.check_grad(lambda w: (w * w).sum(), lambda w: 2.1 * w, np.ones(3))
    >>> gradient_errors(report, ax=Figure().subplots()).get_legend_handles_labels()[1]
    ['wrong', 'uncertainty']
    """
    if not isinstance(report, Report):
        raise TypeError(f"report: expected a report from ff.check_grad or ff.check_model; got {type(report).__name__}.")
    if not report.leaves:
        raise ValueError(f"report: has no slopes to draw. {report!r}")
    ax, rows = _axes(ax), np.arange(len(report.leaves))
    errors, bars = zip(*map(_relative_errors, report.leaves), strict=True)
    ax.barh(rows, bars, height=0.7, color="0.87", label="uncertainty")
    for label, (statuses, colour, marker) in _VERDICTS.items():
        chosen = (error[np.isin(leaf.status, statuses)] for error, leaf in zip(errors, report.leaves, strict=True))
        dots = [_thinned(np.sort(_finite(error)))[1] for error in chosen]
        if (across := np.concatenate(dots)).size:
            up = np.repeat(rows, list(map(len, dots)))
            ax.plot(across, up, marker, color=colour, markersize=4, alpha=0.7, clip_on=False, label=label)
    if broken := [row for row, error in enumerate(errors) if np.isnan(error).any()]:
        edge = np.ones(len(broken))
        ax.plot(edge, broken, "x", color="C3", transform=ax.get_yaxis_transform(), clip_on=False, label="not finite")
    _log_scale(ax.set_xscale, np.r_[0, _ROUNDING, 1])
    ax.locator_params(axis="x", numticks=7)
    step = 1 + len(rows) // _LONGEST_LEGEND
    ax.set_yticks(rows[::step], [_text(leaf.name) for leaf in report.leaves[::step]])
    ax.set(xlim=(0, 4), ylim=(len(rows) - 0.5, -0.5), title=f"Gradient check {report.verdict}")
    return _finished(ax, "error / the leaf's largest slope", "")


def layer_sizes(model: Model, params: Params, x: Any, y: Any, *, ax: "Axes | None" = None) -> "Axes":
    """Draw the root mean square of each layer's output and gradients on the rows x and y, without dropout.

    The gradients are those of each row's loss for the layer's x W + b, and of the cost for its weight.
    A line that slopes steeply shows a signal that vanishes or explodes.

    >>> import fnn_functional as ff
    >>> from matplotlib.figure import Figure
    >>> ax = layer_sizes(ff.mlp((1, 1)), ((np.full((1, 1), 3.0), np.zeros(1)),), [[1]], [1], ax=Figure().subplots())
    >>> [(line.get_label(), float(line.get_ydata()[0])) for line in ax.lines]
    [('activation', 3.0), ('gradient for x W + b', 4.0), ('gradient for W', 4.0)]
    """
    params = as_params(model, params)
    dtype = params[0][0].dtype
    x, y, _ = converted_batch(model, dtype, *checked_data(model, dtype, x, y))
    with np.errstate(all="ignore"):  # an overflow is what this picture is for
        tape = record(model, params, x)
        delta = loss_delta(model, tape.logits, prediction_for_loss(model, tape.logits), y)
        signals, _ = backward_pass(model, params, tape, delta / len(x))
        outputs = [*(signal.x for signal in signals[1:]), model.output.forward(tape.logits)]
        grads = penalized(model, params, tuple(map(layer_gradient, signals)))
        sizes = {
            "activation": [_root_mean_square(output) for output in outputs],
            "gradient for x W + b": [len(x) * _root_mean_square(signal.delta) for signal in signals],
            "gradient for W": [_root_mean_square(layer[0]) for layer in grads],
        }
    ax = _axes(ax)
    layers, table = np.arange(1, len(params) + 1), _drawable(list(sizes.values()))
    for label, values, marker in zip(sizes, table, "os^", strict=True):
        ax.plot(layers, values, marker=marker, markersize=4, label=label)
    if (broken := layers[~np.isfinite(table).all(axis=0)]).size:
        top = np.ones(len(broken))
        ax.plot(broken, top, "x", color="C3", transform=ax.get_xaxis_transform(), clip_on=False, label="overflow")
    _log_scale(ax.set_yscale, _finite(table))
    ax.set_xlim(0.5, len(layers) + 0.5)
    ax.locator_params(axis="x", integer=True, min_n_ticks=1)
    return _finished(ax, "layer", "root mean square")


def _classes(model: Model, y: Any, rows: int) -> tuple[np.ndarray, list[Any], float]:
    """Each row's class number, the classes' names, and for one output the value that divides the two."""
    y, outputs = as_numbers("y", y), model.sizes[-1]
    if y.shape not in ((rows,), (rows, 1), (rows, outputs)):
        raise ValueError(f"y: expected shape ({rows},) or ({rows}, {outputs}); got {y.shape}.")
    y = y.reshape(rows, -1).astype(np.float64)
    check_finite("y", y)
    check_targets(model, y)
    if model.loss.targets == "means":
        raise ValueError("model: predicts means and variances, so it has no classes to draw.")
    if outputs == 1 and model.output.value is sigmoid:
        return (y[:, 0] >= 0.5).astype(int), [0, 1], 0.5
    if outputs == 1:
        values, labels = np.unique(y[:, 0], return_inverse=True)
        if len(values) != 2:
            raise ValueError(f"y: one output can divide two classes; got {len(values)} different values.")
        return labels, [f"{value:g}" for value in values], values.mean()
    if y.shape[1] == 1 and np.isin(y, range(outputs)).all():
        return y[:, 0].astype(int), list(range(outputs)), np.nan
    if y.shape[1] == outputs and (y >= 0).all() and np.allclose(y.sum(axis=1), 1, 0, 1e-3):
        return y.argmax(axis=1), list(range(outputs)), np.nan
    raise ValueError(f"y: expected one class a row: numbers from 0 to {outputs - 1}, or probabilities that sum to 1.")


def _scores(model: Model, params: Params, x: np.ndarray, threshold: float) -> np.ndarray:
    """(rows, classes) numbers, of which the largest wins. Logits keep the order where probabilities round to 0 or 1."""
    logits = isinstance(model.output, Softmax) or model.output.value is sigmoid
    with np.errstate(all="ignore"):
        out = forward(model, params, x, logits=logits).astype(np.float64)
    return out if out.shape[1] > 1 else np.hstack([np.full_like(out, 0 if logits else threshold), out])


def _grid_line(column: np.ndarray) -> np.ndarray:
    margin = 0.08 * (np.ptp(column) or abs(column[0]) or 1)
    return np.linspace(column.min() - margin, column.max() + margin, _GRID)


def _colours(count: int) -> np.ndarray:
    """A different (red, green, blue) row for each class."""
    maps = import_extra("matplotlib", "plot").colormaps
    return (maps["tab10"](np.arange(count)) if count <= 10 else maps["turbo"](np.linspace(0.05, 0.95, count)))[:, :3]


def _relative_errors(leaf: LeafReport) -> tuple[np.ndarray, float]:
    """Each probe's error, with NaN if it has none, and the largest uncertainty, as shares of the largest slope."""
    with np.errstate(all="ignore"):
        scale = np.abs(_finite(np.r_[leaf.claimed, leaf.numeric])).max(initial=0) or 1
        errors = _drawable(np.abs(leaf.claimed / scale - leaf.numeric / scale))
        return errors, min(_finite(leaf.uncertainty[leaf.status != "kink"]).max(initial=0) / scale, 2)


def _root_mean_square(array: np.ndarray) -> float:
    return global_norm(array.astype(np.float64)) / array.size**0.5


def _thinned(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The places and values that a picture can show: the ends, and each short stretch's lowest and highest."""
    values, count = _drawable(values), len(values)
    if count <= 4 * _STRETCHES:
        return np.arange(count), values
    # The geometric edges keep the start in detail, for those who then take a log axis of epochs.
    edges = np.union1d(np.linspace(0, count, _STRETCHES).astype(int), np.geomspace(1, count, _STRETCHES).astype(int))
    lows, highs = np.nan_to_num(values, nan=np.inf), np.nan_to_num(values, nan=-np.inf)
    extremes = [(a + lows[a:b].argmin(), a + highs[a:b].argmax()) for a, b in pairwise(edges)]
    places = np.union1d(extremes, [0, count - 1])
    return places, values[places]


def _curve(ax: "Axes", places: np.ndarray, values: np.ndarray, **style: Any) -> Any:
    """Draw a line and return its colour. A value between two gaps makes no line, so it gets a dot."""
    known = np.pad(~np.isnan(values), 1)
    lone = known[1:-1] & ~known[:-2] & ~known[2:]
    (line,) = ax.plot(places, values, **style, **({"marker": ".", "markevery": lone} if lone.any() else {}))
    return line.get_color()


def _drawable(values: Any) -> np.ndarray:
    """Values that an axis can hold, with a gap for each that it cannot. Clipped, a diverging run would look settled."""
    values = np.asarray(values, np.float64)
    return np.select([np.abs(values) < 1 / _LARGEST, np.abs(values) <= _LARGEST], [0, values], np.nan)


def _finite(values: np.ndarray) -> np.ndarray:
    return values[np.isfinite(values)]


def _log_scale(set_scale: Any, values: np.ndarray) -> None:
    """Take a log scale, with a linear piece around 0 if a plain one would hide some of the finite `values`."""
    if values.size and values.min() > 0:
        set_scale("log")
    elif values.any():
        powers = np.log10(np.abs(values[values != 0]))
        set_scale("symlog", linthresh=10 ** np.floor(powers.min()), linscale=max(1, np.ptp(powers) / 8))


def _text(name: Any) -> str:
    """A user's name as plain text. Matplotlib reads $...$ as mathematics, and hides a label that starts with _."""
    text = str(name)
    if len(text) > _LONGEST_NAME:
        text = f"{text[: _LONGEST_NAME // 2]}…{text[1 - _LONGEST_NAME // 2 :]}"
    if import_extra("matplotlib", "plot").rcParams["text.parse_math"]:
        text = text.replace("$", r"\$")
    return "\N{ZERO WIDTH SPACE}" + text if text.startswith("_") else text


def _axes(ax: Any) -> "Axes":
    if ax is None:
        return import_extra("matplotlib.pyplot", "plot").subplots(layout="constrained")[1]
    if not isinstance(ax, import_extra("matplotlib.axes", "plot").Axes):
        raise TypeError(f"ax: expected one matplotlib Axes; got {type(ax).__name__}.")
    return ax


def _finished(ax: "Axes", across: str, up: str) -> "Axes":
    ax.set(xlabel=across, ylabel=up)
    if 1 < (entries := len(ax.get_legend_handles_labels()[0])) <= _LONGEST_LEGEND:
        ax.legend(loc="best", fontsize="small", ncols=1 + (entries > 10))
    return ax
