"""Our scikit-learn estimators against its own: `python -m benchmarks.estimators`."""

import subprocess
import sys
import time
import warnings
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from statistics import mean
from typing import Any

from sklearn import datasets, neural_network
from sklearn.exceptions import ConvergenceWarning
from sklearn.model_selection import train_test_split

from benchmarks.timing import best_times, print_table
from fnn_functional.interop import sklearn as ours

LIBRARIES = {"theirs": neural_network, "ours": ours}
SEEDS = range(3)  # the two shuffle differently, so they stop at different epochs: times and scores are means
SCORE_MARGIN = 0.02


def digits(dtype: str = "float64") -> tuple[Any, Any]:
    x, y = datasets.load_digits(return_X_y=True)
    return x.astype(dtype), y


JOBS = {
    "digits": ("MLPClassifier", {}, digits),
    "digits, float32": ("MLPClassifier", {}, partial(digits, "float32")),
    "digits, batches of 32": ("MLPClassifier", {"batch_size": 32}, digits),
    "digits, early stopping": ("MLPClassifier", {"early_stopping": True}, digits),
    "digits, sgd": ("MLPClassifier", {"solver": "sgd"}, digits),
    "digits, lbfgs": ("MLPClassifier", {"solver": "lbfgs"}, digits),
    "friedman, 5,000 rows": ("MLPRegressor", {}, partial(datasets.make_friedman1, 5000, random_state=0)),
    "iris": ("MLPClassifier", {}, partial(datasets.load_iris, return_X_y=True)),
}


def split(job: str) -> list[Any]:
    return train_test_split(*JOBS[job][2](), test_size=0.2, random_state=0)


def fitted(library: str, job: str, x: Any, y: Any, seed: int) -> Any:
    name, arguments, _ = JOBS[job]
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        return getattr(LIBRARIES[library], name)(random_state=seed, **arguments).fit(x, y)


def time_one_fit(library: str, job: str) -> float:
    x, _, y, _ = split(job)
    began = time.perf_counter()
    fitted(library, job, x, y, SEEDS[0])
    return time.perf_counter() - began


def time_first_fit(library: str, job: str, rounds: int) -> float:
    """In a new process, so with llvmlite's import and the compile."""
    code = f"from benchmarks.estimators import time_one_fit; print(time_one_fit({library!r}, {job!r}))"
    command, root = [sys.executable, "-c", code], Path(__file__).parents[1]
    return min(float(subprocess.check_output(command, cwd=root)) for _ in range(rounds))


def compared(job: str, rounds: int) -> Iterator[str]:
    x, x_test, y, y_test = split(job)
    fits: dict[str, list[Any]] = {}

    def fit_each_seed(library: str) -> None:
        fits[library] = [fitted(library, job, x, y, seed) for seed in SEEDS]

    total = best_times({library: partial(fit_each_seed, library) for library in LIBRARIES}, rounds)
    scores = {library: mean(fit.score(x_test, y_test) for fit in fits[library]) for library in LIBRARIES}
    if scores["ours"] < scores["theirs"] - SCORE_MARGIN:
        raise AssertionError(f"{job}: the scores differ: {scores}")
    yield from (job, fits["ours"][0].engine_)
    yield " / ".join(f"{scores[library]:.3f}" for library in LIBRARIES)
    yield " / ".join(f"{mean(fit.n_iter_ for fit in fits[library]):.0f}" for library in LIBRARIES)
    warm = {library: total[library] / len(SEEDS) for library in LIBRARIES}
    for seconds in (warm, {library: time_first_fit(library, job, rounds) for library in LIBRARIES}):
        yield " / ".join(f"{1000 * seconds[library]:.0f}" for library in LIBRARIES)
        yield f"{seconds['theirs'] / seconds['ours']:.1f}×"


def main(jobs: tuple[str, ...] = tuple(JOBS), rounds: int = 3) -> None:
    print("Each pair is scikit-learn / ours.\n")
    header = ["Fit", "Engine", "Test score", "Iterations", "Warm, ms", "Speed-up", "First fit, ms", "Speed-up"]
    print_table(header, (list(compared(job, rounds)) for job in jobs))


if __name__ == "__main__":
    main()
