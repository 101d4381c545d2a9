import numpy as np
import pytest

import fnn_functional as ff

PROBABILITIES = np.array([[0.7, 0.2, 0.1], [0.1, 0.1, 0.8], [0.3, 0.4, 0.3], [0.5, 0.2, 0.3]])
LABELS = np.array([0, 2, 1, 2])


@pytest.mark.parametrize("y", [LABELS, LABELS[:, None] * 1.0, np.eye(3)[LABELS]])
def test_accuracy_takes_class_numbers_or_rows(on, y):
    assert on(ff.accuracy)(PROBABILITIES, y) == 0.75


@pytest.mark.parametrize("metric", [ff.accuracy, ff.label_accuracy])
def test_one_output_is_true_from_a_half_up(metric):
    assert metric([[0.5], [0.49], [0.9], [0.1]], [True, False, False, False]) == 0.75


@pytest.mark.parametrize(
    "prediction, y, message",
    [
        (PROBABILITIES, LABELS[:3], "y: shape"),
        (PROBABILITIES, LABELS + 1, "from 0 to 2"),
        (PROBABILITIES, np.ones((4, 3)), "label_accuracy"),
        (PROBABILITIES.argmax(axis=1), LABELS, "For class numbers"),
        (PROBABILITIES[:0], LABELS[:0], "prediction: .* not empty"),
        (0.5, 1, "prediction: "),
    ],
)
def test_what_cannot_be_scored_is_refused(prediction, y, message):
    with pytest.raises(ValueError, match=message):
        ff.accuracy(prediction, y)


def test_a_prediction_of_nan_is_never_right(on):
    assert on(ff.accuracy)(np.array([[np.nan, np.nan], [0.1, np.nan], [0.9, 0.1], [0.1, 0.9]]), [0, 1, 0, 1]) == 0.5
    assert on(ff.accuracy)(np.array([[np.nan, np.nan], [0.9, 0.1]]), np.eye(2)[[0, 0]]) == 0.5
    assert on(ff.label_accuracy)(np.array([np.nan, np.nan, 0.1, 0.9]), [0, 1, 0, 1]) == 0.5
