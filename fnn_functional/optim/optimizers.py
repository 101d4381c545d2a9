"""The usual optimizers, as chains of parts. Formulas and defaults are optax's."""

from fnn_functional.optim import parts
from fnn_functional.optim.base import Optimizer, chain
from fnn_functional.optim.parts import Rate, scale_by_rate


def sgd(rate: Rate, momentum: float = 0, nesterov: bool = False) -> Optimizer:
    """Gradient descent, with heavy-ball or Nesterov momentum if asked (Sutskever et al., 2013).

    >>> import fnn_functional as ff
    >>> float(ff.apply_gradients(sgd(0.25), ff.start(sgd(0.25), 1.0), 2.0).params)
    0.5
    """
    if nesterov and not momentum:
        raise ValueError("nesterov: needs a momentum above 0, such as momentum=0.9.")
    return chain(parts.momentum(momentum, nesterov), scale_by_rate(rate)) if momentum else chain(scale_by_rate(rate))


def adam(rate: Rate, b1: float = 0.9, b2: float = 0.999, eps: float = 1e-8) -> Optimizer:
    """Adam (Kingma and Ba, 2015). Its first step moves each parameter by the rate.

    >>> import fnn_functional as ff
    >>> round(float(ff.apply_gradients(adam(0.1), ff.start(adam(0.1), 1.0), 50.0).params), 6)
    0.9
    """
    return chain(parts.scale_by_adam(b1, b2, eps), scale_by_rate(rate))


def adamw(rate: Rate, b1: float = 0.9, b2: float = 0.999, eps: float = 1e-8, weight_decay: float = 1e-4) -> Optimizer:
    """Adam with decoupled decay of the leaves that have two or more axes (Loshchilov and Hutter, 2019).

    >>> import numpy as np, fnn_functional as ff
    >>> optimizer = adamw(0.1, weight_decay=0.5)
    >>> ff.apply_gradients(optimizer, ff.start(optimizer, np.array([[2.0]])), np.zeros((1, 1))).params
    array([[1.9]])
    """
    return chain(parts.scale_by_adam(b1, b2, eps), parts.weight_decay(weight_decay), scale_by_rate(rate))


def rmsprop(rate: Rate, decay: float = 0.9, eps: float = 1e-8, momentum: float = 0) -> Optimizer:
    """RMSProp (Tieleman and Hinton, 2012), with eps inside the root, and momentum after the rate.

    >>> import fnn_functional as ff
    >>> round(float(ff.apply_gradients(rmsprop(0.1, 0.75), ff.start(rmsprop(0.1, 0.75), 1.0), 50.0).params), 6)
    0.8
    """
    tail = [parts.momentum(momentum)] if momentum else []
    return chain(parts.scale_by_rms(decay, eps), scale_by_rate(rate), *tail)


def adagrad(rate: Rate, initial: float = 0.1, eps: float = 1e-7) -> Optimizer:
    """AdaGrad (Duchi et al., 2011). The sum of squares starts from `initial`.

    >>> import fnn_functional as ff
    >>> round(float(ff.apply_gradients(adagrad(1, 16), ff.start(adagrad(1, 16), 1.0), 3.0).params), 6)
    0.4
    """
    return chain(parts.scale_by_adagrad(initial, eps), scale_by_rate(rate))


def lion(rate: Rate, b1: float = 0.9, b2: float = 0.99, weight_decay: float = 1e-3) -> Optimizer:
    """Lion (Chen et al., 2023): every step has the size of the rate. Decay is as in `adamw`.

    >>> import fnn_functional as ff
    >>> float(ff.apply_gradients(lion(0.25), ff.start(lion(0.25), 1.0), 50.0).params)
    0.75
    """
    return chain(parts.scale_by_lion(b1, b2), parts.weight_decay(weight_decay), scale_by_rate(rate))
