"""Figures for a run's history. A metric maps (prediction, y) to one number."""

from typing import Any

import numpy as np

from fnn_functional.core.arrays import as_numbers
from fnn_functional.core.standin import require
from fnn_functional.core.trees import Array
from fnn_functional.nn.inputs import check_class_numbers


def accuracy(prediction: Any, y: Any) -> Array:
    """The share of rows that are classed rightly, for a prediction of (rows, outputs) probabilities.

    With several outputs the largest one counts, and y holds class numbers or one row of probabilities for each row.
    With one output, both are read as true from 0.5 up. A prediction of NaN is wrong.

    >>> float(accuracy([[0.9, 0.1], [0.6, 0.4]], [0, 1]))
    0.5
    """
    prediction, y = _table("prediction", prediction), _table("y", y)
    if y.shape not in (prediction.shape, (len(prediction), 1)):
        raise ValueError(f"y: shape {y.shape} does not fit a prediction of shape {prediction.shape}.")
    if prediction.shape[1] == 1:
        return label_accuracy(prediction, y)
    chosen = np.where(np.isnan(prediction).any(axis=1), -1, prediction.argmax(axis=1))
    if y.shape[1] == 1:
        check_class_numbers(y, prediction.shape[1])
        return np.mean(chosen == y[:, 0])
    error = ValueError("y: accuracy takes one class a row. For several labels a row, use ff.label_accuracy.")
    require(np.abs(y.sum(axis=1) - 1.0) <= 1e-3, error)
    return np.mean(chosen == y.argmax(axis=1))


def label_accuracy(prediction: Any, y: Any) -> Array:
    """The share of independent yes-or-no labels that are right. Both are (rows, labels), and true from 0.5 up.

    >>> float(label_accuracy([[0.9, 0.8], [0.6, 0.4]], [[1, 1], [0, 0]]))
    0.75
    """
    prediction, y = _table("prediction", prediction), _table("y", y)
    if y.shape != prediction.shape:
        raise ValueError(f"y: expected the prediction's shape {prediction.shape}; got {y.shape}.")
    error = ValueError(
        "y: a yes-or-no label is in [0, 1]. For class numbers, give one column of prediction a class. "
        "A regression has no accuracy."
    )
    require((y >= 0) & (y <= 1), error)
    return np.mean(np.where(y >= 0.5, prediction >= 0.5, prediction < 0.5))


def _table(argument: str, value: Any) -> Array:
    array = as_numbers(argument, value)
    if array.ndim not in (1, 2) or not array.size:
        raise ValueError(f"{argument}: expected (rows,) or (rows, columns), and not empty; got shape {array.shape}.")
    return array[:, None] if array.ndim == 1 else array
