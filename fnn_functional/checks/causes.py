"""Guess at a bug from the pattern of the slopes that it spoils."""

from collections import Counter
from collections.abc import Mapping, Sequence

import numpy as np
from numpy import ndarray

from fnn_functional.checks.report import LeafReport


def likely_cause(leaf: LeafReport, value: ndarray, gradient: ndarray, counts: Mapping[str, int]) -> str | None:
    """Explain a leaf's wrong slopes. `counts` has numbers that a stray factor may be, such as the number of rows."""
    wrong = leaf.status == "wrong"
    if not wrong.any():
        return None
    entries = np.isin(leaf.status, ("wrong", "right", "zero")) & (leaf.indices >= 0)
    if not (wrong & entries).any():
        return None
    at, claimed, numeric = leaf.indices[entries], leaf.claimed[entries], leaf.numeric[entries]
    wrong, margin = wrong[entries], 2 * leaf.uncertainty[entries] + 1e-5 * np.abs(numeric)

    def multiple(target: ndarray, of: ndarray, error: ndarray) -> float | None:
        """The one factor that turns `of` into `target`, if there is one."""
        clearest = np.argmax(np.abs(of) / (error + np.finfo(float).tiny))
        factor = target[clearest] / of[clearest]
        allowed = error + error[clearest] * np.abs(of / of[clearest])
        return float(factor) if np.all(np.abs(target - factor * of) <= allowed) else None

    if not claimed.any():
        return "a missing term: the claimed gradient is 0"
    if wrong.sum() == 1 and len(at) > 1 and np.count_nonzero(leaf.status == "right"):
        return f"one wrong entry, which is {_ratio(claimed[wrong][0], numeric[wrong][0])}"
    if (factor := multiple(numeric, claimed, margin)) is not None and np.any(np.abs(numeric) > margin):
        return _factor(1 / factor, {**counts, **_axes(value)})
    if value.ndim >= 2:
        swapped = np.swapaxes(gradient, -1, -2), gradient.reshape(value.shape[::-1]).T
        if any(np.all(np.abs(candidate.ravel()[at] - numeric) <= margin) for candidate in swapped):
            return "a transpose: the right numbers are in the wrong places"
    if not np.any(np.abs(numeric) > margin):
        return "an extra term: the cost does not change with this leaf"
    if not claimed[wrong].any():
        return "a missing term: some entries are claimed to be 0 and are not"
    terms = {"× the parameter, as from an L2 penalty": value.ravel()[at]}
    terms |= {"× the parameter's sign, as from an L1 penalty": np.sign(value.ravel()[at]), "in each entry": 1 + 0 * at}
    for description, term in terms.items():
        if len(at) > 2 and (factor := multiple(numeric - claimed, term, margin)):
            return f"a missing term: the gradient lacks {factor:.4g} {description}"
    if wrong.sum() > 1 and (factor := multiple(numeric[wrong], claimed[wrong], margin[wrong])):
        return f"a constant factor: the claimed slope is {1 / factor:.5g} times the true one, in some entries only"
    return "a wrong or missing term: no sign, factor or transpose fits"


def common_cause(leaves: Sequence[LeafReport]) -> str | None:
    """The cause that the most slopes point to. A leaf of one entry fits any factor, so it has little say."""
    votes: Counter[str] = Counter()
    for leaf in leaves:
        if leaf.cause:
            votes[leaf.cause] += leaf.count("wrong")
    if not votes:
        return None
    cause = votes.most_common(1)[0][0]
    names = [leaf.name for leaf in leaves if leaf.cause == cause]
    if len(names) == len(leaves):
        return cause
    return f"{cause} (in {', '.join(names[:3])}{f' and {len(names) - 3} more' * (len(names) > 3)})"


def _axes(value: ndarray) -> dict[str, int]:
    return {"the number of entries": value.size, "the leaf's number of rows": len(value) if value.ndim else 1}


def _ratio(claimed: float, numeric: float) -> str:
    if np.isclose(claimed, -numeric, rtol=1e-4, atol=0):
        return "of the wrong sign"
    return f"{claimed / numeric:.5g} times the true slope" if claimed and numeric else f"off by {claimed - numeric:.4g}"


def _factor(factor: float, counts: Mapping[str, int]) -> str:
    if np.isclose(factor, -1, rtol=1e-4):
        return "a wrong sign"
    text = f"a constant factor: the claimed slope is {factor:.5g} times the true one"
    if not 0 < factor < np.inf:
        return text
    for meaning, count in counts.items():
        if count > 1 and np.isclose(factor, count, rtol=1e-4):
            return f"{text}, and {count} is {meaning}: a sum in place of a mean?"
        if count > 1 and np.isclose(factor * count, 1, rtol=1e-4):
            return f"{text}, and {count} is {meaning}: a mean in place of a sum?"
    if 2 < (count := round(max(factor, 1 / factor))) < 1000 and np.isclose(max(factor, 1 / factor), count, rtol=1e-5):
        return f"{text}: is {count} the number of rows, and a sum confused with a mean?"
    return text
