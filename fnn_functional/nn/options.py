"""The model's options, each as a forward and a backward function."""

from typing import Any, NamedTuple

import numpy as np

from fnn_functional.core.keys import subkey, uniform_rows
from fnn_functional.core.trees import Array

LAYER_NORM_EPS = 1e-5
_DROPOUT_STREAM = 2**32  # far from the small streams that users draw their own noise from


def squaring_limits(dtype: np.dtype) -> tuple[float, float]:
    """A size that is safe to square and sum, and a power of two that brings any finite number down to it."""
    bits = np.finfo(dtype).maxexp // 8
    return 2.0 ** (3 * bits), 2.0 ** (-5 * bits)


def normalize(z: Array) -> tuple[Array, Array]:
    """Layer norm: give each row mean 0 and variance 1. Also returns the factor that each row was scaled by."""
    centred = z - z.mean(axis=-1, keepdims=True)
    safe, shrink = squaring_limits(z.dtype)
    # An infinite variance would turn a row to 0 with no sign of it, so a huge row is shrunk first.
    scale = np.where(np.abs(centred).max(axis=-1, keepdims=True) > safe, z.dtype.type(shrink), 1)
    scaled = centred * scale
    factor = scale / np.sqrt((scaled * scaled).mean(axis=-1, keepdims=True) + LAYER_NORM_EPS * scale * scale)
    return centred * factor, factor


def normalize_backward(normalized: Array, factor: Array, d_normalized: Array) -> Array:
    """Remove the parts of the gradient that would only change a row's mean or its variance."""
    along = (d_normalized * normalized).mean(axis=-1, keepdims=True)
    return factor * (d_normalized - d_normalized.mean(axis=-1, keepdims=True) - normalized * along)


class PartKey(NamedTuple):
    """A key for part of a batch, whose rows then get the masks that they have in the whole. Both are uint64."""

    key: Array
    first_row: Array


def dropout_mask(rate: float, key: Any, layer: int, like: Array) -> Array:
    """Inverted dropout: 0 for a dropped unit, 1 / (1 - rate) for a kept one. Both passes multiply by it."""
    key, first_row = key if isinstance(key, PartKey) else (key, None)
    kept = uniform_rows(subkey(subkey(key, _DROPOUT_STREAM), layer), like.shape, like.dtype, first_row) >= rate
    return kept.astype(like.dtype) * (1 / (1 - rate))


def penalty(l1: float, l2: float, weight: Array) -> Array:
    """l1 Σ|W| + l2 ΣW² / 2."""
    return (l1 * np.abs(weight).sum() if l1 else 0) + (0.5 * l2 * (weight * weight).sum() if l2 else 0)


def penalty_backward(l1: float, l2: float, weight: Array, d_weight: Array) -> Array:
    """Add the penalty's gradient to a weight's."""
    d_weight = d_weight + l1 * np.sign(weight) if l1 else d_weight
    return d_weight + l2 * weight if l2 else d_weight
