"""A fold in machine code, which can be run a stretch at a time."""

from collections.abc import Hashable, Sequence
from typing import Any

from fnn_functional.compiler.jit import KEPT_TRACES
from fnn_functional.compiler.machine import Machine
from fnn_functional.compiler.trace import Step, plain_leaves, signature, trace
from fnn_functional.core.trees import Tree, flatten, unflatten


class Loop:
    """Holds the carry, inside a machine's arena for as long as that machine can go on with it."""

    def __init__(self, steps: Sequence[Step], turns: Sequence[int], carry: Tree) -> None:
        self.steps, self.turns = steps, turns
        self._machines: dict[Hashable, Machine] = {}
        self.carry = carry

    @property
    def carry(self) -> Tree:
        return self._carry if self._current is None else self._current.carry()

    @carry.setter
    def carry(self, carry: Tree) -> None:
        self._carry, self._argument_types = carry, None
        self._current: Machine | None = None

    def prepare(self, arguments: Tree = None) -> tuple[Machine, list[Any]]:
        """The machine for arguments of these types, loaded with the carry, and the arguments' leaves."""
        given, structure = flatten(arguments)
        given = plain_leaves(given, "data")
        types: Any = structure, signature(given)
        if self._current is None or types != self._argument_types:
            carry = self.carry
            leaves, structure = flatten(carry)
            leaves = plain_leaves(leaves, "state")
            key = structure, signature(leaves), types
            if key not in self._machines:
                traced = trace(self.steps, unflatten(carry, leaves), unflatten(arguments, given))
                if len(self._machines) >= KEPT_TRACES:
                    self._machines.clear()
                self._machines[key] = Machine(traced, self.turns)
            self._carry, self._current, self._argument_types = None, self._machines[key], types
            self._current.load(leaves)
        return self._current, given
