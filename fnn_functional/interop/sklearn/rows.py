"""The rows that an estimator learns from, dense or sparse, and the split for early stopping."""

import math
import numbers
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from scipy.sparse import issparse
from sklearn.model_selection import train_test_split
from sklearn.utils import check_array

from fnn_functional.core.trees import Array
from fnn_functional.nn.model import Model


class Rows(NamedTuple):
    x: Any  # (rows, inputs): an array, or a CSR matrix
    y: np.ndarray  # (rows, outputs); classes are one-hot
    weights: np.ndarray | None = None

    def taken(self, rows: np.ndarray) -> "Rows":
        return Rows(self.x[rows], self.y[rows], None if self.weights is None else self.weights[rows])


@dataclass(frozen=True)
class _SparseInput:
    """All that backpropagation asks of its input. A sparse matrix has the products, but refuses `len`."""

    matrix: Any

    def __len__(self) -> int:
        return self.matrix.shape[0]

    def __matmul__(self, weight: np.ndarray) -> np.ndarray:
        return self.matrix @ weight

    @property
    def T(self) -> Any:
        return self.matrix.T


def as_input(x: Any) -> Array:
    return _SparseInput(x) if issparse(x) else x


def checked_weights(sample_weight: Any, rows: int, dtype: np.dtype) -> np.ndarray | None:
    if sample_weight is None:
        return None
    if isinstance(sample_weight, numbers.Number):
        sample_weight = np.full(rows, sample_weight)
    weights = check_array(sample_weight, ensure_2d=False, dtype=dtype, order="C", input_name="sample_weight")
    if weights.shape != (rows,):
        raise ValueError(f"sample_weight: expected one for each of the {rows} rows; got shape {weights.shape}.")
    if (weights < 0).any():
        raise ValueError(f"sample_weight: must not be negative; got {weights.min():g} at row {weights.argmin()}.")
    if not weights.any():
        raise ValueError("sample_weight: every weight is zero, which leaves nothing to learn from.")
    return weights


def split(model: Model, data: Rows, fraction: float, random: np.random.RandomState) -> tuple[Rows, Rows]:
    """Return (training, validation) rows: scikit-learn's own split, except that no class is held out whole."""
    rows, held = len(data.y), math.ceil(fraction * len(data.y))
    if not 2 <= held < rows:
        raise ValueError(
            f"validation_fraction: {fraction:g} of n_samples={rows} holds out {held}. Early stopping needs at least "
            "2 rows to validate on, and 1 to train on."
        )
    binary = model.loss.targets == "binary" and model.sizes[-1] == 1
    stratified = binary and min(data.y.sum(), (1 - data.y).sum(), rows - held) >= 2
    training, validation = train_test_split(
        np.arange(rows), test_size=held, random_state=random, stratify=data.y[:, 0] if stratified else None
    )
    if binary or model.loss.targets == "classes":
        labels = data.y[:, 0] if binary else data.y.argmax(axis=1)
        classes, firsts = np.unique(labels[validation], return_index=True)
        lone = firsts[~np.isin(classes, labels[training])]
        training, validation = np.concatenate([training, validation[lone]]), np.delete(validation, lone)
    for name, part in (("training", training), ("validation", validation)):
        if not (len(part) if data.weights is None else data.weights[part].any()):
            raise ValueError(
                f"validation_fraction: {fraction:g} leaves no {name} row with a weight above zero, once each class "
                "has a row to train on. Change it, or turn early_stopping off."
            )
    return data.taken(training), data.taken(validation)
