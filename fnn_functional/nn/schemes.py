"""Named schemes for initial weights. Each maps (key, (fan_in, fan_out)) to an array of that shape."""

from collections.abc import Callable
from typing import Any

import numpy as np

from fnn_functional.core.keys import normal

Shape = tuple[int, int]


def _normal_with(variance: Callable[[int, int], float]) -> Callable[[Any, Shape], np.ndarray]:
    return lambda key, shape: variance(*shape) ** 0.5 * normal(key, np.empty(shape))


def _orthogonal(key: Any, shape: Shape) -> np.ndarray:
    q, r = np.linalg.qr(normal(key, np.empty((max(shape), min(shape)))))
    q = q * np.sign(np.diag(r))  # without this, QR's own choice of signs would bias the draw
    return q if q.shape == shape else q.T


SCHEMES = {
    "he": _normal_with(lambda fan_in, fan_out: 2 / fan_in),
    "glorot": _normal_with(lambda fan_in, fan_out: 2 / (fan_in + fan_out)),
    "lecun": _normal_with(lambda fan_in, fan_out: 1 / fan_in),
    "fan_in": _normal_with(lambda fan_in, fan_out: 1 / fan_in**2),
    "orthogonal": _orthogonal,
}
