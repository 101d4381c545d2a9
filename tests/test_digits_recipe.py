"""The recipe of docs/digits.md."""

import re
from pathlib import Path

import numpy as np
import pytest

pytest.importorskip("sklearn")

from benchmarks import digits_recipe  # noqa: E402


def test_the_documented_recipe_is_the_chosen_one_and_reaches_98_percent():
    page = (Path(__file__).parents[1] / "docs" / "digits.md").read_text(encoding="utf-8")
    documented = {}
    exec(re.search(r"```python\n(.*?)^print", page, re.DOTALL | re.MULTILINE)[1], documented)
    scores = [documented["accuracy_on_split"](seed) for seed in range(5)]
    assert np.mean(scores) >= 0.98
    assert digits_recipe.accuracies(digits_recipe.CHOSEN, digits_recipe.SPLITS[:1]) == scores[:1]


def test_the_search_scores_no_row_that_any_split_tests_on():
    tested = np.concatenate([test for _, test in digits_recipe.SPLITS])
    splits = digits_recipe.validation_splits()
    assert len(splits) == 10 and digits_recipe.CHOSEN in digits_recipe.CANDIDATES
    for training, validation in splits:
        assert len(validation) and not np.isin(validation, [*tested, *training]).any()
