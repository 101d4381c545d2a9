"""The checks on data, for a block that starts somewhere within the whole."""

from bisect import bisect_left

import numpy as np

from fnn_functional.core.arrays import check_finite
from fnn_functional.nn.inputs import Batch, check_targets, check_weights
from fnn_functional.nn.model import Model


def check_block(model: Model, dtype: np.dtype, first_row: int, block: Batch) -> None:
    """Raise `train`'s error for the first bad row, with that row's number in the whole data set."""
    x, y, weights = block

    def fault(start: int, stop: int) -> str:
        try:
            check_finite("x", x[start:stop], dtype)
            check_finite("y", y[start:stop], dtype)
            check_targets(model, y[start:stop])
            if weights is not None:
                check_finite("weights", weights[start:stop])
                check_weights(weights[start:stop])
        except ValueError as error:
            return str(error)
        return ""

    if fault(0, len(x)):
        row = bisect_left(range(len(x)), True, key=lambda last: bool(fault(0, last + 1)))
        before, found, after = fault(row, row + 1).partition("at row 0,")
        number = first_row + row
        raise ValueError(
            f"{before}at row {number},{after}" if found else f"{before} The first fault is at row {number}."
        )
