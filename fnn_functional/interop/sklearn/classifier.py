"""The classifier: labels in, labels and probabilities out."""

from typing import Any, Self

import numpy as np
from scipy.special import log_expit, log_softmax
from sklearn.base import ClassifierMixin
from sklearn.preprocessing import LabelBinarizer
from sklearn.utils.metaestimators import available_if
from sklearn.utils.multiclass import unique_labels

from fnn_functional.interop.sklearn.base import BaseMLP, takes_steps


class MLPClassifier(ClassifierMixin, BaseMLP):
    """A multilayer perceptron with the arguments and attributes of `sklearn.neural_network.MLPClassifier`.

    X is (rows, features), dense or sparse. y is (rows,) labels, or (rows, labels) of 0 and 1 for a multilabel task.
    A fitted one also has `model_` and `params_`, for the rest of this package, and `engine_`.

    >>> x, y = [[0, 0], [0, 1], [1, 0], [1, 1]], ["same", "differ", "differ", "same"]
    >>> classifier = MLPClassifier((8,), "tanh", solver="lbfgs", random_state=0).fit(x, y)
    >>> classifier.predict([[1, 0], [1, 1]]).tolist(), classifier.model_
    (['differ', 'same'], Model(2-8-1, hidden=tanh, output=sigmoid, loss=bce))
    """

    loss = "log_loss"

    @available_if(takes_steps)
    def partial_fit(self, X: Any, y: Any, sample_weight: Any = None, classes: Any = None) -> Self:
        """Run one epoch on these rows, with the optimizer's moments kept. The first call needs all the `classes`."""
        return self._fit(X, y, sample_weight, partial=True, classes=classes)

    def predict(self, X: Any) -> Any:
        """Return (rows,) labels of the kind given to `fit`, or (rows, labels) of 0 and 1."""
        logits = self._logits(X)
        return self._binarizer.inverse_transform(logits, threshold=0)

    def predict_proba(self, X: Any) -> np.ndarray:
        """Return (rows, classes) probabilities, in the order of `classes_`."""
        return np.exp(self.predict_log_proba(X))

    def predict_log_proba(self, X: Any) -> np.ndarray:
        """Return the logs of `predict_proba`. They come from the logits, so they stay finite."""
        logits = self._logits(X)
        if self.out_activation_ == "softmax":
            return log_softmax(logits, axis=1)
        if len(self.classes_) == 1:
            return np.zeros_like(logits)
        return log_expit(logits if self.n_outputs_ > 1 else np.hstack([-logits, logits]))

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_label = True
        return tags

    def _targets(self, y: Any, fresh: bool, partial: bool, classes: Any) -> tuple[np.ndarray, str]:
        if fresh:
            if partial and classes is None:
                raise ValueError("classes must be passed on the first call to partial_fit: all that y will ever hold.")
            self._binarizer = LabelBinarizer().fit(classes if partial and y.ndim == 1 else y)
            self.classes_ = self._binarizer.classes_
        if partial or not fresh:
            self._check_labels(y, partial, classes)
        return self._binarizer.transform(y), "softmax" if self._binarizer.y_type_ == "multiclass" else "logistic"

    def _check_labels(self, y: Any, partial: bool, classes: Any) -> None:
        known, found = set(self.classes_.tolist()), set(unique_labels(y).tolist())
        if classes is not None and set(unique_labels(classes).tolist()) != known:
            raise ValueError(f"classes: expected {self.classes_}, as in y or in the first call; got {classes}.")
        if (y.ndim == 2) != (self._binarizer.y_type_ == "multilabel-indicator"):
            raise ValueError(f"y: the targets so far were {self._binarizer.y_type_}; got shape {y.shape}.")
        if found - known:
            raise ValueError(f"y: has the labels {sorted(found - known)}, which are not in classes_, {self.classes_}.")
        if known - found and not partial:
            raise ValueError(
                f"y: warm_start needs the same classes as before, and {sorted(known - found)} are missing."
            )
