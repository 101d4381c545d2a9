"""Figures for a run's history. A metric maps (prediction, y) to one number."""

from typing import Any

import numpy as np

from fnn_functional.core.arrays import as_numbers
from fnn_functional.core.standin import require
from fnn_functional.core.trees import Array


def accuracy(prediction: Any, y: Any) -> Array:
    """The share of rows that are classed rightly, for a prediction of (rows, outputs) probabilities.

    With several outputs the largest one counts, and y holds class numbers or one row of probabilities for each row.
    With one output, both are read as true from 0.5 up.

    >>> float(accuracy([[0.9, 0.1], [0.6, 0.4]], [0, 1]))
    0.5
    """
    prediction, y = as_numbers("prediction", prediction), as_numbers("y", y)
    prediction, y = (a[:, None] if a.ndim == 1 else a for a in (prediction, y))
    if prediction.ndim != 2 or y.shape not in (prediction.shape, (len(prediction), 1)):
        raise ValueError(f"y: shape {y.shape} does not fit a prediction of shape {prediction.shape}.")
    if prediction.shape[1] == 1:
        return np.mean((prediction >= 0.5) == (y >= 0.5))
    if y.shape[1] == 1:
        return np.mean(prediction.argmax(axis=1) == y[:, 0])
    error = ValueError("y: accuracy takes one class a row. For several labels a row, use ff.label_accuracy.")
    require(np.abs(y.sum(axis=1) - 1.0) <= 1e-3, error)
    return np.mean(prediction.argmax(axis=1) == y.argmax(axis=1))


def label_accuracy(prediction: Any, y: Any) -> Array:
    """The share of independent yes-or-no labels that are right. Both are (rows, labels), and true from 0.5 up.

    >>> float(label_accuracy([[0.9, 0.8], [0.6, 0.4]], [[1, 1], [0, 0]]))
    0.75
    """
    prediction, y = as_numbers("prediction", prediction), as_numbers("y", y)
    if y.shape != prediction.shape:
        raise ValueError(f"y: expected the prediction's shape {prediction.shape}; got {y.shape}.")
    return np.mean((prediction >= 0.5) == (y >= 0.5))
