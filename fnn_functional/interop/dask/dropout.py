"""Dropout for a run of rows, with the very masks that those rows have within the whole batch."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from fnn_functional.core.keys import GOLDEN, _uniform, subkey
from fnn_functional.core.trees import Array
from fnn_functional.nn.activations import Activation
from fnn_functional.nn.model import Model
from fnn_functional.nn.options import _DROPOUT_STREAM


def layer_counters(model: Model, key: Any, first_row: int) -> tuple[np.uint64, ...]:
    """A mask hashes a counter that goes up with each entry. Return where each hidden layer's stands at `first_row`."""
    if key is None or not model.dropout:
        return ()
    return tuple(
        np.uint64((int(~subkey(subkey(key, _DROPOUT_STREAM), layer)) + first_row * width * GOLDEN) % 2**64)
        for layer, width in enumerate(model.sizes[1:-1])
    )


def with_masks(model: Model, counters: tuple[Array, ...], x: Array) -> Model:
    """A model that drops units as part of its activations, and so needs no key."""
    if not counters:
        return model
    draws = [
        _uniform(start, (len(x), width), x.dtype) for start, width in zip(counters, model.sizes[1:-1], strict=True)
    ]
    masks = [(draw >= model.dropout).astype(x.dtype) * (1 / (1 - model.dropout)) for draw in draws]
    hidden: Any = tuple(map(_Masked, model.hidden, masks))
    return replace(model, hidden=hidden)


class _Masked(NamedTuple):
    activation: Activation
    mask: Array

    def forward(self, z: Array) -> Array:
        return self.activation.forward(z) * self.mask

    def backward(self, z: Array, a: Array, d_a: Array) -> Array:
        return self.activation.backward(z, self.activation.forward(z), d_a * self.mask)
