"""A recipe for scikit-learn's digits, and the search that chose it.

python -m benchmarks.digits_recipe            the recipe's test accuracy on five splits
python -m benchmarks.digits_recipe --search   every candidate's validation figures; no test row is scored
"""

import argparse
import itertools
from functools import reduce
from typing import NamedTuple

import numpy as np
from sklearn.datasets import load_digits
from sklearn.model_selection import StratifiedKFold, train_test_split

import fnn_functional as ff
from benchmarks.timing import print_table

X, LABELS = load_digits(return_X_y=True)
X = X / 16  # pixels run from 0 to 16
SPLITS = [train_test_split(np.arange(len(X)), test_size=0.2, stratify=LABELS, random_state=seed) for seed in range(5)]
EPOCHS, BATCH_SIZE = 60, 32


class Recipe(NamedTuple):
    widths: tuple[int, ...]
    dropout: float
    smoothing: float
    rate: float


CANDIDATES = list(itertools.starmap(Recipe, itertools.product([(128,), (128, 128)], [0, 0.2], [0, 0.1], [0.003, 0.01])))
CHOSEN = Recipe((128,), dropout=0.2, smoothing=0.1, rate=0.01)  # the best in the search


def fitted_accuracy(recipe: Recipe, training: np.ndarray, scored: np.ndarray, seed: int) -> float:
    """Train on one set of row numbers, and score another."""
    model = ff.mlp((64, *recipe.widths, 10), "relu", loss=ff.ce(recipe.smoothing), dropout=recipe.dropout)
    optimizer = ff.adam(ff.cosine_decay(recipe.rate, steps=EPOCHS * -(-len(training) // BATCH_SIZE)))
    params, x, y = ff.init(model, seed, "float32"), X[training], LABELS[training]
    run = ff.train(model, optimizer, params, x, y, epochs=EPOCHS, batch_size=BATCH_SIZE, seed=seed)
    return float(ff.accuracy(ff.forward(model, run.params, X[scored]), LABELS[scored]))


def validation_splits() -> list[tuple[np.ndarray, np.ndarray]]:
    """Two (training, validation) pairs within each split's training rows.

    One split's training rows are another's test rows, so validation uses only the rows that no split tests on.
    """
    never_tested = reduce(np.intersect1d, [training for training, _ in SPLITS])
    return [
        (np.setdiff1d(training, never_tested[half]), never_tested[half])
        for seed, (training, _) in enumerate(SPLITS)
        for _, half in StratifiedKFold(2, shuffle=True, random_state=seed).split(never_tested, LABELS[never_tested])
    ]


def accuracies(recipe: Recipe, splits: list[tuple[np.ndarray, np.ndarray]]) -> list[float]:
    return [fitted_accuracy(recipe, training, scored, seed) for seed, (training, scored) in enumerate(splits)]


def search() -> None:
    splits = validation_splits()
    rows = ([*recipe, f"{np.mean(accuracies(recipe, splits)):.2%}"] for recipe in CANDIDATES)
    print_table([*Recipe._fields, "validation accuracy"], rows)


def main() -> None:
    scores = accuracies(CHOSEN, SPLITS)
    row = ["test accuracy", *(f"{score:.2%}" for score in (*scores, np.mean(scores)))]
    print_table(["random_state", *map(str, range(len(SPLITS))), "mean"], [row])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--search", action="store_true", help="score every candidate on validation rows")
    search() if parser.parse_args().search else main()
