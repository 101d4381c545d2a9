"""The result of a check, as data, as text and as HTML."""

import math
from dataclasses import dataclass
from typing import Literal

import numpy as np
from numpy import ndarray

Verdict = Literal["passed", "failed", "undecided"]

_HEADER = ("leaf", "checked", "result", "worst at", "claimed", "numeric", "uncertainty")
_ROWS_SHOWN = 12
_WORDS = {"wrong": "WRONG", "right": "right", "zero": "zero", "kink": "at a kink", "rounding": "lost in rounding"}


@dataclass(frozen=True, eq=False, repr=False)
class LeafReport:
    """What was measured in one leaf. Each array is 1-D, with an entry for each coordinate or direction probed."""

    name: str  # as code, such as "params[0][1]"
    shape: tuple[int, ...]
    indices: ndarray  # into the flattened leaf; -1 stands for a random direction
    claimed: ndarray
    numeric: ndarray
    uncertainty: ndarray  # of `numeric`; at a kink it spans the slopes on both sides
    status: ndarray  # "right", "zero", "kink", "rounding" or "wrong"
    cause: str | None = None

    def count(self, status: str) -> int:
        """The number of probes with that status."""
        return int(np.count_nonzero(self.status == status))

    @property
    def worst(self) -> int:
        """The place in the arrays of the largest disagreement, among the probes that matter most."""
        wrong = self.status == "wrong"
        groups = (wrong & (self.indices >= 0), wrong, self.status == "right", self.status != "zero", ~wrong)
        among = np.flatnonzero(next(group for group in groups if group.any()))
        with np.errstate(all="ignore"):
            return int(among[np.argmax(np.abs(self.claimed - self.numeric)[among])])  # NaN counts as the largest

    def index(self, probe: int) -> tuple[int, ...] | None:
        """The index in the leaf of the probe at that place in the arrays, or None for a direction."""
        flat = self.indices[probe]
        return None if flat < 0 else tuple(map(int, np.unravel_index(flat, self.shape)))

    def cells(self) -> tuple[str, ...]:
        """The leaf's row of the table."""
        directions, worst = int(np.count_nonzero(self.indices < 0)), self.worst
        entries = len(self.indices) - directions
        checked = f"all {entries}" if entries == math.prod(self.shape) else f"{entries} of {math.prod(self.shape)}"
        if directions:
            checked = f"{directions} directions" + (f", {entries} entries" if entries else "")
        result = ", ".join(f"{count} {word}" for status, word in _WORDS.items() if (count := self.count(status)))
        index = self.index(worst)
        place = "a direction" if index is None else str(list(index)) if index else ""
        numbers = f"{self.claimed[worst]:.7g}", f"{self.numeric[worst]:.7g}", f"{self.uncertainty[worst]:.0e}"
        return self.name, checked, result, place, *numbers

    def __repr__(self) -> str:
        return f"LeafReport({self.name}: {self.cells()[2]})"


@dataclass(frozen=True, eq=False, repr=False)
class Report:
    """The result of a check. It is truthy when it passes, and prints as a short table.

    `verdict` is "passed", "failed", or "undecided" where no slope could be confirmed or refuted. `leaves` has a
    `LeafReport` for each leaf that was probed, with its `name`, and its `claimed`, `numeric` and `uncertainty` as 1-D
    arrays over the coordinates or directions. `method` is "coordinates" if every one was checked, and otherwise
    "directions". On failure, `cause` is the likely cause, and for a model `piece` names the faulty piece.
    """

    verdict: Verdict
    method: Literal["coordinates", "directions"]
    leaves: tuple[LeafReport, ...]
    cause: str | None = None
    piece: str | None = None
    notes: tuple[str, ...] = ()

    @property
    def passed(self) -> bool:
        return self.verdict == "passed"

    def __bool__(self) -> bool:
        return self.passed

    @property
    def summary(self) -> str:
        """The verdict and the method, in one line."""
        verdict = self.verdict if self.passed else self.verdict.upper()
        if not self.leaves:
            return f"Gradient check {verdict}."
        probes, wrong = sum(len(leaf.status) for leaf in self.leaves), sum(leaf.count("wrong") for leaf in self.leaves)
        large = [leaf.name for leaf in self.leaves if leaf.indices[0] < 0]
        how = "every coordinate" if self.method == "coordinates" else "random directions"
        if len(large) == 1 < len(self.leaves):
            how = f"random directions in {large[0]}, every coordinate elsewhere"
        return f"Gradient check {verdict} ({how}): {wrong or 'none'} of {probes:,} slopes wrong."

    def _rows(self) -> list[tuple[str, ...]]:
        urgent = sorted(self.leaves, key=lambda leaf: (not leaf.count("wrong"), bool(leaf.count("right"))))
        rows = [leaf.cells() for leaf in self.leaves if leaf in urgent[:_ROWS_SHOWN]]
        if hidden := urgent[_ROWS_SHOWN:]:
            wrong = sum(bool(leaf.count("wrong")) for leaf in hidden)
            rows.append((f"{len(hidden)} more", "", f"{wrong or 'none'} with wrong slopes", "", "", "", ""))
        return rows

    def _remarks(self) -> list[str]:
        findings = {"Faulty piece": self.piece, "Likely cause": self.cause}
        return [*(f"{title}: {text}{'.' * (text[-1] != '?')}" for title, text in findings.items() if text), *self.notes]

    def __repr__(self) -> str:
        rows = [_HEADER, *self._rows()] if self.leaves else []
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        table = ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]
        return "\n".join([self.summary, *table, *self._remarks()])

    def _repr_html_(self) -> str:
        from html import escape

        def element(tag: str, text: str) -> str:
            return f'<{tag} style="text-align: left">{escape(text)}</{tag}>'

        rows = [[element("th", cell) for cell in _HEADER], *([element("td", c) for c in row] for row in self._rows())]
        table = "".join(f"<tr>{''.join(row)}</tr>" for row in rows)
        remarks = "".join(element("p", remark) for remark in self._remarks())
        return f"<div>{element('strong', self.summary)}{f'<table>{table}</table>' * bool(self.leaves)}{remarks}</div>"
