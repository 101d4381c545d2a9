"""A small writer of LLVM's text form, whose values take Python's operators."""

import struct
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

BOOL, INT32, INT64 = np.dtype(bool), np.dtype(np.int32), np.dtype(np.int64)
POINTER = np.dtype(object)


def type_name(dtype: np.dtype, lanes: int = 1) -> str:
    special = {"?": "i1", "f": "float", "d": "double", "O": "ptr"}
    entry = special.get(dtype.char) or f"i{8 * dtype.itemsize}"  # float16 is only ever moved, as an i16
    return entry if lanes == 1 else f"<{lanes} x {entry}>"


def _binary(floating: str, signed: str, unsigned: str = "", reflected: bool = False, compares: bool = False) -> Any:
    def operator(self: "Reg", other: Any) -> "Reg":
        a, b = (self.like(other), self) if reflected else (self, self.like(other))
        instruction = {"f": floating, "i": signed}.get(self.dtype.kind, unsigned or signed)
        return self.builder.emit(f"{instruction} {a}, {b.name}", BOOL if compares else self.dtype, self.lanes)

    return operator


def _comparison(name: str) -> Any:
    return _binary(f"fcmp o{name}", f"icmp s{name}", f"icmp u{name}", compares=True)


class Reg:
    """A number or a vector in a register. It prints with its type, as an operand is written."""

    __slots__ = ("builder", "name", "dtype", "lanes")

    def __init__(self, builder: "Builder", name: str, dtype: np.dtype, lanes: int = 1) -> None:
        self.builder, self.name, self.dtype, self.lanes = builder, name, dtype, lanes

    @property
    def type(self) -> str:
        return type_name(self.dtype, self.lanes)

    def __str__(self) -> str:
        return f"{self.type} {self.name}"

    def like(self, other: Any) -> "Reg":
        return other if isinstance(other, Reg) else self.builder.constant(other, self.dtype, self.lanes)

    __add__, __radd__ = _binary("fadd", "add"), _binary("fadd", "add", reflected=True)
    __sub__, __rsub__ = _binary("fsub", "sub"), _binary("fsub", "sub", reflected=True)
    __mul__, __rmul__ = _binary("fmul", "mul"), _binary("fmul", "mul", reflected=True)
    __truediv__ = _binary("fdiv", "sdiv", "udiv")
    __mod__ = _binary("frem", "srem", "urem")
    __and__, __or__, __xor__ = _binary("", "and"), _binary("", "or"), _binary("", "xor")
    __lshift__, __rshift__ = _binary("", "shl"), _binary("", "ashr", "lshr")
    __lt__, __le__, __gt__, __ge__ = map(_comparison, ("lt", "le", "gt", "ge"))
    equals, differs = _binary("fcmp oeq", "icmp eq", compares=True), _binary("fcmp une", "icmp ne", compares=True)

    def __neg__(self) -> "Reg":
        return self.builder.emit(f"fneg {self}", self.dtype, self.lanes) if self.dtype.kind == "f" else 0 - self

    def __invert__(self) -> "Reg":
        return self ^ -1

    def select(self, if_true: Any, if_false: Any) -> "Reg":
        model = if_true if isinstance(if_true, Reg) else if_false
        text = f"select {self}, {model.like(if_true)}, {model.like(if_false)}"
        return self.builder.emit(text, model.dtype, model.lanes)

    def convert(self, instruction: str, dtype: Any) -> "Reg":
        dtype = np.dtype(dtype)
        return self.builder.emit(f"{instruction} {self} to {type_name(dtype, self.lanes)}", dtype, self.lanes)

    def intrinsic(self, name: str, *others: Any) -> "Reg":
        """Call one of LLVM's functions whose operands and result all have this type."""
        return self.builder.call(f"llvm.{name}.{self.suffix}", [self, *map(self.like, others)], self.dtype, self.lanes)

    @property
    def suffix(self) -> str:
        entry = f"{'f' if self.dtype.char in 'fd' else 'i'}{1 if self.dtype == BOOL else 8 * self.dtype.itemsize}"
        return entry if self.lanes == 1 else f"v{self.lanes}{entry}"

    def splat(self, lanes: int) -> "Reg":
        if lanes == 1:
            return self
        first = self.builder.emit(
            f"insertelement {type_name(self.dtype, lanes)} poison, {self}, i32 0", self.dtype, lanes
        )
        return first.shuffle([0] * lanes)

    def shuffle(self, places: Sequence[int], other: "Reg | None" = None) -> "Reg":
        """Pick lanes from this vector followed by `other`."""
        if other is None and list(places) == list(range(self.lanes)):
            return self
        if len(places) == 1:
            source, place = (
                (self, places[0]) if other is None or places[0] < self.lanes else (other, places[0] - self.lanes)
            )
            return (
                source if source.lanes == 1 else self.builder.emit(f"extractelement {source}, i32 {place}", self.dtype)
            )
        text = f"shufflevector {self}, {other or self.type + ' poison'}, {self.builder.vector(places, INT32)}"
        return self.builder.emit(text, self.dtype, len(places))

    def moved(self, distance: "Reg | int") -> "Reg":
        """This pointer, a number of bytes further on."""
        if isinstance(distance, int) and not distance:
            return self
        distance = self.builder.constant(distance, INT64) if isinstance(distance, int) else distance
        return self.builder.emit(f"getelementptr i8, {self}, {distance}", POINTER, distance.lanes)


class Builder:
    """Writes the body of one function. What it needs outside itself goes into `preamble`, which a module shares."""

    def __init__(self, preamble: dict[str, str]) -> None:
        self.preamble, self.lines, self.block, self._count = preamble, ["entry:"], "entry", 0

    def fresh(self, prefix: str) -> str:
        self._count += 1
        return f"{prefix}{self._count}"

    def emit(self, text: str, dtype: np.dtype, lanes: int = 1) -> Reg:
        result = Reg(self, self.fresh("%v"), dtype, lanes)
        self.lines.append(f"{result.name} = {text}")
        return result

    def constant(self, value: Any, dtype: np.dtype, lanes: int = 1) -> Reg:
        if dtype.char in "fd":
            text = "0x" + struct.pack(">d", dtype.type(value)).hex()
        elif dtype.char == "e":
            text = str(np.float16(value).view(np.uint16))
        else:
            text = str(bool(value)).lower() if dtype == BOOL else str(int(value))
        return Reg(self, text if lanes == 1 else f"splat ({type_name(dtype)} {text})", dtype, lanes)

    def vector(self, values: Sequence[int], dtype: np.dtype) -> Reg:
        entries = ", ".join(f"{type_name(dtype)} {value}" for value in values)
        return Reg(self, f"<{entries}>" if len(values) > 1 else str(values[0]), dtype, len(values))

    def call(self, name: str, arguments: Sequence[Reg], dtype: np.dtype | None, lanes: int = 1) -> Any:
        returned = "void" if dtype is None else type_name(dtype, lanes)
        self.preamble.setdefault(name, f"declare {returned} @{name}({', '.join(a.type for a in arguments)})")
        text = f"call {returned} @{name}({', '.join(map(str, arguments))})"
        return self.lines.append(text) if dtype is None else self.emit(text, dtype, lanes)

    def load(self, pointer: Reg, dtype: np.dtype, lanes: int = 1) -> Reg:
        return self.emit(f"load {type_name(dtype, lanes)}, {pointer}, align 1", dtype, lanes)

    def store(self, pointer: Reg, value: Reg) -> None:
        self.lines.append(f"store {value}, {pointer}, align 1")

    def begin(self, block: str) -> None:
        self.lines.append(f"{block}:")
        self.block = block

    def jump(self, block: str) -> None:
        self.lines.append(f"br label %{block}")

    def branch(self, condition: Reg, if_true: str, if_false: str) -> None:
        self.lines.append(f"br {condition}, label %{if_true}, label %{if_false}")

    @contextmanager
    def when(self, condition: Reg) -> Iterator[None]:
        inside, after = self.fresh("then"), self.fresh("after")
        self.branch(condition, inside, after)
        self.begin(inside)
        yield
        self.jump(after)
        self.begin(after)

    def unless(self, condition: Reg, values: Sequence[Reg], otherwise: Callable[[], Sequence[Reg]]) -> list[Reg]:
        """`values` if the condition holds, and else what `otherwise` computes."""
        before = self.block
        with self.when(~condition):
            others, inside = otherwise(), self.block
        return [
            self.emit(f"phi {a.type} [{a.name}, %{before}], [{b.name}, %{inside}]", a.dtype, a.lanes)
            for a, b in zip(values, others, strict=True)
        ]

    def loop(
        self, stop: Reg | int, step: int, body: Callable[..., Any], carried: Sequence[Reg] = (), unroll: int = 1
    ) -> list[Reg]:
        """Repeat `carried = body(position, *carried)` from 0 to `stop`. A `stop` in a register must be above 0."""
        if isinstance(stop, int) and stop <= step * unroll:
            for position in range(0, stop, step):
                carried = body(position, *carried) or ()
            return list(carried)
        before, head, after = self.block, self.fresh("loop"), self.fresh("after")
        self.jump(head)
        self.begin(head)
        first = [self.constant(0, INT64), *carried]
        current, place = [Reg(self, self.fresh("%v"), a.dtype, a.lanes) for a in first], len(self.lines)
        results = list(body(*current) or ())
        following = [current[0] + step, *results]
        self.branch(following[0] < stop, head, after)
        self.lines[place:place] = [
            f"{now.name} = phi {now.type} [{start.name}, %{before}], [{later.name}, %{self.block}]"
            for now, start, later in zip(current, first, following, strict=True)
        ]
        self.begin(after)
        return results

    def definition(
        self, name: str, parameters: Sequence[Any], result: Reg | None = None, kind: str = "internal"
    ) -> str:
        # Without the width, LLVM would split 512-bit vectors in two on some CPUs.
        head = f"define {kind} {result.type if result else 'void'} @{name}({', '.join(map(str, parameters))})"
        return "\n".join(
            [head + ' nounwind "min-legal-vector-width"="512" {', *self.lines, f"ret {result or 'void'}", "}"]
        )
