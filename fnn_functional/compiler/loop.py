"""A fold in machine code, which can be run a stretch at a time."""

from collections.abc import Hashable, Sequence

from fnn_functional.compiler.jit import too_many
from fnn_functional.compiler.machine import Machine
from fnn_functional.compiler.trace import Step, plain, signature, trace
from fnn_functional.core.trees import Tree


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
        self._carry = carry
        self._current: Machine | None = None

    def prepare(self, arguments: Tree = None) -> Machine:
        """The machine for arguments of these types, loaded with them and with the carry."""
        current = self._current
        if current is not None and (current.refeed(arguments) or current.refeed(plain("data", arguments))):
            return current
        arguments, carry = plain("data", arguments), plain("state", self.carry)
        key = signature((carry, arguments))
        if key not in self._machines:
            traced = trace(self.steps, carry, arguments)
            if too_many(self._machines.values()):
                self._machines.clear()
            self._machines[key] = Machine(traced, self.turns)
        machine = self._machines[key]
        machine.load(carry)
        machine.feed(arguments)
        self._carry, self._current = None, machine
        return machine
