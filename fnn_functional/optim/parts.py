"""The small parts that optimizers are chained from. States are dicts, whose keys tell one kind from another."""

import math
from collections.abc import Callable
from functools import cache, partial, reduce
from operator import mul
from typing import Any

import numpy as np

from fnn_functional.core.errors import boolean, positive_number, real_number
from fnn_functional.core.standin import StandIn, cast
from fnn_functional.core.trees import Array, Tree, tree_leaves, tree_map
from fnn_functional.optim.base import Optimizer, moments_like, stateless
from fnn_functional.optim.entrywise import Rule, map_entries

Schedule = Callable[[Any], Any]
Rate = float | Schedule


@cache
def _negligible(dtype: np.dtype) -> float:
    """Far too small to matter, yet a rate times it is still a normal number."""
    return float(np.finfo(dtype).tiny) * 2.0**24


def _flushed(moment: Array) -> Array:
    """A decaying moment would pass through the subnormal numbers, which slow a step many times over."""
    return moment * (np.abs(moment) >= _negligible(moment.dtype))


def _mean(decay: float, mean: Array, g: Array) -> Array:
    return _flushed(decay * mean + (1 - decay) * g)


def _mean_square(decay: float, square: Array, g: Array) -> Array:
    # Squares have no sign, so adding a trifle is enough to keep them normal.
    return decay * square + (1 - decay) * g * g + _negligible(square.dtype) * 2.0**-16


def _with_moment(name: str, rule: Rule, initial: float = 0.0) -> Optimizer:
    """A part that remembers one number for each entry. `rule(g, moment)` gives (the update, the new moment)."""

    def update(grads: Tree, opt_state: Tree, params: Tree) -> tuple[Tree, Tree]:
        updates, moment = map_entries(rule, grads, opt_state[name])
        return updates, {name: moment}

    return Optimizer(lambda params: {name: moments_like(params, initial)}, update)


def _times(factor: Any, tree: Tree) -> Tree:
    """Scale by a number that must not widen any leaf's dtype."""
    if type(factor) is float:
        return tree_map(partial(mul, factor), tree)
    return tree_map(lambda leaf: cast(factor, getattr(leaf, "dtype", float)) * leaf, tree)


def scale_by_rate(rate: Rate) -> Optimizer:
    """Multiply by minus the rate, which is a number or a function of the step count, from 0.

    >>> scale_by_rate(0.5).update(np.array([4.0]), {"count": 0}, None)
    (array([-2.]), {'count': 1})
    """
    rate = rate if callable(rate) or isinstance(rate, StandIn) else real_number("rate", rate)

    def update(grads: Tree, opt_state: Tree, params: Tree) -> tuple[Tree, Tree]:
        factor = -(rate(opt_state["count"]) if callable(rate) else rate)
        return _times(factor, grads), {"count": opt_state["count"] + 1}

    return Optimizer(lambda params: {"count": 0}, update)


def momentum(decay: float = 0.9, nesterov: bool = False) -> Optimizer:
    """Replace each gradient g by its velocity v = decay v + g, or with `nesterov` by g + decay v.

    >>> momentum(0.5).update(np.ones(1), {"velocity": np.ones(1)}, None)[0]
    array([1.5])
    """
    decay, nesterov = real_number("momentum", decay, below=1), boolean("nesterov", nesterov)

    def rule(g: Array, v: Array) -> tuple[Array, Array]:
        v = _flushed(decay * v + g)
        return g + decay * v if nesterov else v, v

    return _with_moment("velocity", rule)


def scale_by_adam(b1: float = 0.9, b2: float = 0.999, eps: float = 1e-8) -> Optimizer:
    """Replace g by m / (√v + eps), where m and v are its unbiased moving mean and mean square (Kingma and Ba, 2015).

    >>> part = scale_by_adam()
    >>> part.update(np.array([-3.0]), part.init(np.zeros(1)), None)[0].round(6)
    array([-1.])
    """
    b1, b2, eps = real_number("b1", b1, below=1), real_number("b2", b2, below=1), real_number("eps", eps)

    def update(grads: Tree, opt_state: Tree, params: Tree) -> tuple[Tree, Tree]:
        count = opt_state["count"] + 1
        # The bias corrections, gathered into two numbers so that they take no pass over the arrays.
        root = (1 - b2**count) ** 0.5
        gain, floor = root / (1 - b1**count), eps * root

        def rule(g: Array, m: Array, v: Array) -> tuple[Array, Array, Array]:
            m, v = _mean(b1, m, g), _mean_square(b2, v, g)
            return gain * m / (np.sqrt(v) + floor), m, v

        updates, mean, square = map_entries(rule, grads, opt_state["mean"], opt_state["square"])
        return updates, {"count": count, "mean": mean, "square": square}

    return Optimizer(lambda params: {"count": 0, "mean": moments_like(params), "square": moments_like(params)}, update)


def scale_by_rms(decay: float = 0.9, eps: float = 1e-8) -> Optimizer:
    """Replace g by g / √(v + eps), where v is its moving mean square (Tieleman and Hinton, 2012).

    >>> scale_by_rms(0.75, 0).update(np.array([2.0]), {"square": np.zeros(1)}, None)[0]
    array([2.])
    """
    decay, eps = real_number("decay", decay, below=1), real_number("eps", eps)

    def rule(g: Array, v: Array) -> tuple[Array, Array]:
        v = _mean_square(decay, v, g)
        return g / np.sqrt(v + eps), v

    return _with_moment("square", rule)


def scale_by_adagrad(initial: float = 0.1, eps: float = 1e-7) -> Optimizer:
    """Replace g by g / √(s + eps), where s is `initial` plus the sum of all its squares (Duchi et al., 2011).

    >>> scale_by_adagrad(0, 0).update(np.array([3.0]), {"sum": np.array([16.0])}, None)[0]
    array([0.6])
    """
    initial, eps = real_number("initial", initial), real_number("eps", eps)

    def rule(g: Array, s: Array) -> tuple[Array, Array]:
        s = s + g * g
        return g / np.sqrt(s + max(eps, _negligible(s.dtype))), s

    return _with_moment("sum", rule, initial)


def scale_by_lion(b1: float = 0.9, b2: float = 0.99) -> Optimizer:
    """Replace g by the sign of b1 m + (1 - b1) g, where m is its moving mean with decay b2 (Chen et al., 2023).

    >>> scale_by_lion().update(np.array([-3.0]), {"mean": np.zeros(1)}, None)[0]
    array([-1.])
    """
    b1, b2 = real_number("b1", b1, below=1), real_number("b2", b2, below=1)

    return _with_moment("mean", lambda g, m: (np.sign(b1 * m + (1 - b1) * g), _mean(b2, m, g)))


def weight_decay(decay: float) -> Optimizer:
    """Add `decay` times each leaf of two or more axes, so never a bias or a gain. Chain it before the rate.

    >>> weight_decay(0.5).update((np.zeros((1, 1)), np.zeros(1)), (), (np.full((1, 1), 2.0), np.full(1, 2.0)))[0]
    (array([[1.]]), array([0.]))
    """
    decay = real_number("weight_decay", decay)
    return stateless(lambda grads, params: tree_map(lambda g, p: g + decay * p if np.ndim(p) > 1 else g, grads, params))


def clip_by_value(limit: float) -> Optimizer:
    """Clip each entry to [-limit, limit].

    >>> clip_by_value(1.0).update(np.array([-3.0, 0.5]), (), None)[0]
    array([-1. ,  0.5])
    """
    limit = positive_number("limit", limit)
    return stateless(lambda grads, params: tree_map(lambda g: np.minimum(np.maximum(g, -limit), limit), grads))


def _norm_factors(tree: Tree) -> tuple[Array, Array]:
    """The norm as (a scale, the norm in units of that scale), since squares of finite numbers can overflow."""
    leaves = [leaf for leaf in tree_leaves(tree) if math.prod(np.shape(leaf))] or [0.0]
    largest = reduce(np.maximum, [np.max(np.abs(leaf)) for leaf in leaves])
    scale = np.maximum(largest, _negligible(np.result_type(largest.dtype, 1.0)))
    inverse = 1 / scale
    return scale, np.sqrt(sum(np.sum(np.square(leaf * inverse)) for leaf in leaves))


def global_norm(tree: Tree) -> Array:
    """The Euclidean norm of all the leaves together.

    >>> float(global_norm((np.array([3.0]), np.array([[4.0]]))))
    5.0
    """
    scale, norm = _norm_factors(tree)
    return scale * norm


def clip_by_global_norm(limit: float) -> Optimizer:
    """Scale all the gradients down together, so that their norm is at most `limit` (Pascanu et al., 2013).

    >>> clip_by_global_norm(1.0).update(np.array([3.0, 4.0]), (), None)[0]
    array([0.6, 0.8])
    """
    limit = positive_number("limit", limit)

    def clip(grads: Tree, params: Tree) -> Tree:
        scale, norm = _norm_factors(grads)
        allowed = limit / np.maximum(norm, 0.5)  # the largest scale that needs no clipping; a norm of 0 needs none
        factor = allowed / np.maximum(scale, allowed)
        return _times(factor, grads)

    return stateless(clip)
