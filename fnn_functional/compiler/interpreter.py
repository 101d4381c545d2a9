"""What each node means, in NumPy. Tracing uses it to fold constants, and tests use it as the reference."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from fnn_functional.compiler.program import Node, Program, Ref


def view(array: np.ndarray, ref: Ref, space: Sequence[int]) -> np.ndarray:
    """The array as its reader sees it: one axis for each of `space`, of length 1 where it does not vary."""
    first = tuple(slice(i.start, None, i.step) if i.axis is not None else i.start for i in ref.indices)
    axes = [index.axis for index in ref.indices if index.axis is not None]
    kept: Any = (*[slice(space[axis]) for axis in axes], ...)
    array = array[(*first, ...)][kept].transpose(np.argsort(axes))
    return array[(*[slice(None) if axis in axes else None for axis in range(len(space))], ...)]


def evaluate(node: Node, arrays: Sequence[np.ndarray]) -> np.ndarray:
    """A node's result, given the results that its operands refer to."""
    with np.errstate(all="ignore"):
        return np.asarray(np.broadcast_to(_evaluate(node, arrays), node.shape), node.dtype)


def _evaluate(node: Node, arrays: Sequence[np.ndarray]) -> Any:
    if node.op == "concatenate":
        axis, lengths = node.detail
        spaces = [(*node.space[:axis], length, *node.space[axis + 1 :]) for length in lengths]
        pieces = zip(arrays, node.operands, spaces, strict=True)
        return np.concatenate([np.broadcast_to(view(*piece), piece[2]) for piece in pieces], axis)
    operands = [view(array, ref, node.space) for array, ref in zip(arrays, node.operands, strict=True)]
    if node.op == "store" or node.detail in ("cast", "copy"):
        return operands[0].astype(node.dtype)
    if node.op == "map":
        return np.arange(node.space[0]) if node.detail == "iota" else getattr(np, node.detail)(*operands)
    if node.op == "reshape":
        return np.broadcast_to(operands[0], (1,) * node.rank + node.space[node.rank :]).reshape(node.shape)
    if node.op == "reduce":
        folded = tuple(range(node.rank, len(node.space)))
        return getattr(np, node.detail).reduce(np.broadcast_to(operands[0], node.space), folded, node.dtype)
    last = np.broadcast_to(operands[1], (*operands[1].shape[:-1], node.space[-1]))
    if node.op == "product":
        return np.einsum("...k,...k->...", operands[0], last, optimize=True)
    return np.take_along_axis(last, operands[0].clip(0, node.space[-1] - 1), -1)[..., 0]


def run_phase(program: Program, phase: int, leaves: dict[tuple[str, Any], np.ndarray]) -> dict[Any, np.ndarray]:
    """Run one phase, given each leaf's array by (op, detail). Returns what it stores, by the stores' details."""
    results: dict[int, np.ndarray] = {}

    def result(number: int) -> np.ndarray:
        node = program.nodes[number]
        if number not in results:
            leaf = np.asarray(node.detail, node.dtype) if node.op == "literal" else leaves[node.op, node.detail]
            results[number] = np.reshape(leaf, node.shape) if np.size(leaf) else np.zeros((), node.dtype)
        return results[number]

    for number in program.phases[phase]:
        node = program.nodes[number]
        results[number] = evaluate(node, [result(ref.node) for ref in node.operands])
    return {program.nodes[n].detail: results[n] for n in program.phases[phase] if program.nodes[n].op == "store"}
