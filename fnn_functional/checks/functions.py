"""Checks for any function of any tree. They only call it, so it need not be traceable, or even use NumPy."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy import ndarray

from fnn_functional.checks.judge import choose_probes, generator, judge
from fnn_functional.checks.objective import Arrays, Objective, Point, Probe, rounding_of
from fnn_functional.checks.report import Report
from fnn_functional.checks.slopes import estimate
from fnn_functional.core.arrays import as_numbers
from fnn_functional.core.trees import BRANCHES, Tree, path_name, tree_leaves, tree_map, tree_paths, unflatten


def check_grad(
    f: Callable[[Tree], Any], df: Callable[[Tree], Tree], params: Tree, *, method: str = "auto", seed: int = 0
) -> Report:
    """Check that `df(params)`, a tree shaped like `params`, is the gradient of the scalar `f(params)`.

    Both are called with float64 copies. `method` is "coordinates", "directions", or "auto": every coordinate up to
    5,000 of them, and random directions, drawn from `seed`, beyond that.

    >>> w = np.array([1.0, 2.0, 3.0])
    >>> bool(check_grad(lambda w: 1e-9 * (w**2).sum(), lambda w: 2e-9 * w, w))
    True
    >>> check_grad(lambda w: 1e-9 * (w**2).sum(), lambda w: 3e-9 * w, w).cause
    'a constant factor: the claimed slope is 1.5 times the true one'
    """
    _check_callable(f=f, df=df)
    return _check(_point(f, df, params, leaf_names("params", params), "df"), method, seed)


def check_vjp(vjp: Callable[..., tuple[Tree, Callable]], *primals: Tree, method: str = "auto", seed: int = 0) -> Report:
    """Check a function that returns (output, pullback), such as `partial(ff.vjp, model)`, at the given arguments.

    The pullback maps a tree shaped like the output to a tuple with a gradient for each argument. For one argument,
    the bare gradient will do.

    >>> bool(check_vjp(lambda a, b: (a @ b, lambda d: (d @ b.T, a.T @ d)), np.ones((2, 3)), np.eye(3)))
    True
    """
    _check_callable(vjp=vjp)
    if not primals:
        raise TypeError("primals: expected the arguments to call vjp with; got none.")
    names = [name for place, tree in enumerate(primals) for name in leaf_names(f"primals[{place}]", tree)]

    def run(arguments: Tree) -> tuple[Tree, Callable]:
        result = vjp(*arguments)
        if not (isinstance(result, (tuple, list)) and len(result) == 2 and callable(result[1])):
            raise TypeError(f"vjp: must return (output, pullback); got {type(result).__name__}.")
        return tree_map(lambda leaf: as_numbers("vjp's output", leaf), result[0]), result[1]

    rng = generator(seed)
    with np.errstate(all="ignore"):
        output, _ = run(_copies(primals, _as_float64(primals, names)))
    d_out = tree_map(lambda leaf: rng.normal(size=leaf.shape).astype(np.result_type(leaf, np.float32)), output)

    def projection(arguments: Tree) -> Any:
        return sum(tree_leaves(tree_map(lambda leaf, d: (leaf * d).sum(), run(arguments)[0], d_out)))

    def gradient(arguments: Tree) -> Tree:
        result = run(arguments)[1](tree_map(np.copy, d_out))
        bare = len(primals) == 1 and list(tree_paths(result)) != list(tree_paths(primals))
        return (result,) if bare else result

    return _check(_point(projection, gradient, primals, names, "pullback"), method, seed)


def numerical_grad(f: Callable[[Tree], Any], params: Tree) -> Tree:
    """The gradient of the scalar `f` by central differences, in float64 and shaped like `params`.

    Each coordinate gets a step that suits it. At a kink the result is the mean of the slopes on the two sides.

    >>> numerical_grad(lambda p: (p["w"] ** 3).sum(), {"w": np.array([1.0, 2.0])})["w"].round(6)
    array([ 3., 12.])
    """
    _check_callable(f=f)
    point = _point(f, lambda tree: tree_map(np.zeros_like, tree), params, leaf_names("params", params), "df")

    def slopes(leaf: int, array: ndarray) -> ndarray:
        if not array.size:
            return np.zeros(array.shape)
        return estimate(point.lines([Probe(leaf, np.arange(array.size))], precision=1e-9)).reshape(array.shape)

    with np.errstate(all="ignore"):
        if not np.isfinite(point.cost):
            raise ValueError(f"f: is {'NaN' if np.isnan(point.cost) else 'infinite'} at params, so it has no gradient.")
        return _copies(params, [slopes(leaf, array) for leaf, array in enumerate(point.arrays)])


def leaf_names(root: str, tree: Tree) -> list[str]:
    return [path_name(root, path) for path in tree_paths(tree)]


def _check(point: Point, method: str, seed: int) -> Report:
    rng = generator(seed)
    with np.errstate(all="ignore"):
        probes = choose_probes(point, range(len(point.arrays)), method, rng)
        if probes and point.cost == 0:  # it may have underflowed or cancelled, and 0 has no last digit to go by
            elsewhere = [point.cost_at([factor * array for array in point.arrays]) for factor in (0, -1)]
            point = Point(point.objective._replace(noise=rounding_of(np.array(elsewhere))), point.arrays)
        return judge(point, probes, rng, {})


def _check_callable(**functions: Any) -> None:
    for argument, function in functions.items():
        if not callable(function):
            raise TypeError(f"{argument}: expected a function; got {type(function).__name__}.")


def _as_float64(tree: Tree, names: Sequence[str]) -> Arrays:
    leaves = zip(names, tree_leaves(tree), strict=True)
    return [np.array(as_numbers(name, leaf), np.float64, order="C") for name, leaf in leaves]


def _copies(like: Tree, arrays: Arrays) -> Tree:
    """A tree that the user's function may change as it likes. Numbers come back as numbers."""
    return unflatten(like, (array.copy() if array.ndim else array[()] for array in arrays))


def _point(f: Callable, df: Callable, params: Tree, names: Sequence[str], argument: str) -> Point:
    def cost(arrays: Arrays) -> ndarray:
        value = as_numbers("f's result", f(_copies(params, arrays)))
        if value.size != 1:
            raise ValueError(f"f: must return one number; got shape {value.shape}. Sum it, or use check_vjp.")
        return value.reshape(()).astype(value.dtype if value.dtype.kind == "f" else np.float64)

    def gradient(arrays: Arrays) -> Arrays:
        claims = _matching_leaves(argument, params, df(_copies(params, arrays)))
        claims = [np.array(as_numbers(f"{argument}'s result", claim), order="C") for claim in claims]
        for name, array, claim in zip(names, arrays, claims, strict=True):
            if claim.shape != array.shape:
                hint = " Is it a transpose?" if claim.shape == array.shape[::-1] else ""
                raise ValueError(f"{argument}: {name} has shape {array.shape}; its gradient has {claim.shape}.{hint}")
        return [claim if claim.dtype.kind == "f" else claim.astype(np.float64) for claim in claims]

    return Point(Objective(names, cost, gradient), _as_float64(params, names))


def _matching_leaves(argument: str, params: Tree, claim: Tree) -> list[Any]:
    """The parts of `claim` in the places of the leaves of `params`. An array may stand for a list of numbers."""
    if isinstance(params, (tuple, list)) and getattr(claim, "ndim", 0) > 0:
        claim = list(claim)
    if not isinstance(params, BRANCHES):
        return [] if params is None else [claim]
    keys = dict.fromkeys(path[0] for path in tree_paths(params))
    if isinstance(params, dict):
        fits, expected = isinstance(claim, dict) and claim.keys() == params.keys(), f"a dict with keys {list(params)}"
    else:
        fits, expected = isinstance(claim, (tuple, list)) and len(claim) == len(params), f"{len(params)} parts"
    if not fits:
        raise ValueError(
            f"{argument}: its result must have the structure of its argument: {expected}; got {claim!r:.60}."
        )
    return [leaf for key in keys for leaf in _matching_leaves(argument, params[key], claim[key])]
