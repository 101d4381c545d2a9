"""Running a stretch of a fold over batches. `compiled.py` does the same in machine code."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from fnn_functional.core.threads import importing
from fnn_functional.core.trees import Tree, tree_leaves, tree_map
from fnn_functional.data.batches import Batches
from fnn_functional.loops.run import Engine


class Stretch(NamedTuple):
    """What a runner returns."""

    carry: Tree
    outputs: Tree  # stacked along a new first axis; None if there were none
    reached: int  # the next step to take
    done: bool = False  # whether `close` asked to stop


def stacked(outputs: list[Tree]) -> Tree:
    if len(set(map(len, map(tree_leaves, outputs)))) > 1:
        raise ValueError("f: its outputs differ in structure, so they cannot be stacked. Give NaN in place of None.")
    return tree_map(lambda *leaves: np.stack(leaves) if np.ndim(leaves[0]) else np.array(leaves), *outputs or [None])


@dataclass
class NumPyRunner:
    """Folds `step(carry, batch) -> carry`, and calls `close(carry) -> (carry, output, done)` after each epoch."""

    step: Callable[[Tree, Any], Tree]
    close: Callable[[Tree], tuple[Tree, Tree, Any]]
    data: Batches

    def steps_within(self, seconds: float, carry: Tree) -> int:
        """A first guess at how many steps take no longer than this."""
        return 1

    def advance(self, carry: Tree, start: int, stop: int) -> Stretch:
        outputs, per_epoch = [], self.data.per_epoch
        for reached, batch in enumerate(replace(self.data, steps=range(start, stop)), start + 1):
            carry = self.step(carry, batch)
            if reached % per_epoch == 0:
                carry, output, done = self.close(carry)
                outputs.append(output)
                if done:
                    return Stretch(carry, stacked(outputs), reached, True)
        return Stretch(carry, stacked(outputs), stop)


def runner_for(engine: Engine, step: Any, close: Any, data: Batches) -> NumPyRunner:
    if engine == "numpy":
        return NumPyRunner(step, close, data)
    with importing:
        from fnn_functional.loops.compiled import CompiledRunner

    return CompiledRunner(step, close, data)
