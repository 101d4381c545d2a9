"""What an optimizer is, and the ways to combine optimizers."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from fnn_functional.core.errors import whole_number
from fnn_functional.core.standin import choose
from fnn_functional.core.trees import Tree, tree_leaves, tree_map


class Optimizer(NamedTuple):
    """`init(params) -> opt_state` and `update(grads, opt_state, params) -> (updates, opt_state)`, both pure.

    Updates are added to the parameters.

    >>> halve = Optimizer(lambda params: (), lambda grads, opt_state, params: (-0.5 * grads, opt_state))
    >>> halve.update(4.0, (), 0.0)
    (-2.0, ())
    """

    init: Callable[[Tree], Tree]
    update: Callable[[Tree, Tree, Tree], tuple[Tree, Tree]]

    def __repr__(self) -> str:
        return "Optimizer(init, update)"


def check_optimizer(optimizer: Any) -> None:
    if not isinstance(optimizer, Optimizer):
        raise TypeError(f"optimizer: expected an ff.Optimizer, such as ff.adam(1e-3); got {optimizer!r:.60}.")


def stateless(transform: Callable[[Tree, Tree], Tree]) -> Optimizer:
    """Make an optimizer from a function of (grads, params) that needs no memory.

    >>> stateless(lambda grads, params: -grads).update(4.0, (), 0.0)
    (-4.0, ())
    """
    if not callable(transform):
        raise TypeError(f"transform: expected a function of (grads, params); got {transform!r:.60}.")
    return Optimizer(lambda params: (), lambda grads, opt_state, params: (transform(grads, params), opt_state))


def zeros_like(tree: Tree) -> Tree:
    return tree_map(np.zeros_like, tree)


def moments_like(params: Tree, fill: float = 0.0) -> Tree:
    """A first state. It is float32 or wider whatever the parameters are, since it must hold small fractions."""
    return tree_map(lambda p: np.full_like(p, fill, np.promote_types(getattr(p, "dtype", float), np.float32)), params)


def chain(*optimizers: Optimizer) -> Optimizer:
    """Pass the gradients through each optimizer in turn. The state is the tuple of their states.

    >>> import fnn_functional as ff
    >>> both = chain(ff.clip_by_value(1.0), ff.sgd(0.5))
    >>> both.update(np.array([4.0]), both.init(np.zeros(1)), np.zeros(1))[0]
    array([-0.5])
    """
    for optimizer in optimizers:
        check_optimizer(optimizer)

    def init(params: Tree) -> Tree:
        return tuple(optimizer.init(params) for optimizer in optimizers)

    def update(grads: Tree, opt_state: Tree, params: Tree) -> tuple[Tree, Tree]:
        if len(opt_state) != len(optimizers):
            raise ValueError("opt_state: belongs to another optimizer. Make a new state: ff.start(optimizer, params).")
        states = []
        for optimizer, state in zip(optimizers, opt_state, strict=False):
            grads, state = optimizer.update(grads, state, params)
            states.append(state)
        return grads, tuple(states)

    return Optimizer(init, update)


def masked(optimizer: Optimizer, mask: Tree, otherwise: Optimizer | None = None) -> Optimizer:
    """Use `optimizer` where `mask` is true. The other leaves are frozen, or else get the optimizer `otherwise`.

    `mask` is a tree of booleans, where one boolean may stand for a whole branch such as a layer, or a function from
    the parameters to such a tree.

    >>> import fnn_functional as ff
    >>> last_only, ones = masked(ff.sgd(0.5), (False, True)), (np.ones(1), np.ones(1))
    >>> last_only.update(ones, last_only.init(ones), ones)[0]
    (array([0.]), array([-0.5]))
    """
    rest = stateless(lambda grads, params: zeros_like(grads)) if otherwise is None else otherwise
    check_optimizer(optimizer)
    check_optimizer(rest)

    def flags_for(params: Tree) -> Tree:
        def spread(flag: Any, branch: Tree) -> Tree:
            if not isinstance(flag, (bool, np.bool)):
                raise TypeError(f"mask: expected True or False for each leaf or branch; got {flag!r:.40}.")
            return tree_map(lambda _: bool(flag), branch)

        given = mask(params) if callable(mask) else mask
        try:
            return tree_map(spread, given, params)
        except ValueError as error:
            raise ValueError(f"mask: does not fit the parameters. {error}") from error

    def part(tree: Tree, flags: Tree, wanted: bool) -> Tree:
        return tree_map(lambda leaf, flag: leaf if flag is wanted else None, tree, flags)

    def init(params: Tree) -> Tree:
        flags = flags_for(params)
        if len(tree_leaves(flags)) != len(tree_leaves(params)):
            raise TypeError("mask: expected True or False for each leaf or branch; got None.")
        return optimizer.init(part(params, flags, True)), rest.init(part(params, flags, False))

    def update(grads: Tree, opt_state: Tree, params: Tree) -> tuple[Tree, Tree]:
        flags = flags_for(params)
        inside, state = optimizer.update(part(grads, flags, True), opt_state[0], part(params, flags, True))
        outside, rest_state = rest.update(part(grads, flags, False), opt_state[1], part(params, flags, False))
        return tree_map(lambda _, flag, a, b: a if flag else b, grads, flags, inside, outside), (state, rest_state)

    return Optimizer(init, update)


def accumulate(optimizer: Optimizer, every: int) -> Optimizer:
    """Give `optimizer` the mean of each `every` gradients. The steps between leave the parameters alone.

    >>> import fnn_functional as ff
    >>> pairs = accumulate(ff.sgd(1.0), every=2)
    >>> first, state = pairs.update(np.array([1.0]), pairs.init(np.zeros(1)), np.zeros(1))
    >>> first, pairs.update(np.array([3.0]), state, np.zeros(1))[0]
    (array([0.]), array([-2.]))
    """
    check_optimizer(optimizer)
    every = whole_number("every", every, least=1)

    def init(params: Tree) -> Tree:
        return {"count": 0, "total": moments_like(params), "inner": optimizer.init(params)}

    def update(grads: Tree, opt_state: Tree, params: Tree) -> tuple[Tree, Tree]:
        count, total = opt_state["count"] + 1, tree_map(np.add, opt_state["total"], grads)
        updates, inner = optimizer.update(tree_map(lambda g: g * (1 / every), total), opt_state["inner"], params)
        applied = updates, {"count": 0, "total": zeros_like(total), "inner": inner}
        waiting = zeros_like(updates), {"count": count, "total": total, "inner": opt_state["inner"]}
        return choose(count >= every, applied, waiting)

    return Optimizer(init, update)
