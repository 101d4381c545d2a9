"""The regressor, for squared error or counts."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from scipy.sparse import issparse
from sklearn.base import RegressorMixin
from sklearn.utils import check_array
from sklearn.utils.metaestimators import available_if

from fnn_functional.core.errors import look_up
from fnn_functional.interop.sklearn.base import BaseMLP, takes_steps

_OUT_ACTIVATIONS = {"squared_error": "identity", "poisson": "exp"}


@dataclass(eq=False, repr=False)
class _LossFirst:
    """scikit-learn's regressor takes `loss` first, and a dataclass starts with the fields of its last base."""

    loss: str = "squared_error"


@dataclass(eq=False, repr=False)
class MLPRegressor(RegressorMixin, BaseMLP, _LossFirst):
    """A multilayer perceptron with the arguments and attributes of `sklearn.neural_network.MLPRegressor`.

    X is (rows, features), dense or sparse, and y is (rows,) or (rows, outputs). `loss` is "squared_error" or "poisson".
    A fitted one also has `model_` and `params_`, for the rest of this package, and `engine_`.

    >>> regressor = MLPRegressor(hidden_layer_sizes=(), solver="lbfgs", random_state=0).fit([[0], [1], [2]], [1, 3, 5])
    >>> regressor.predict([[10]]).round(1)
    array([21.])
    """

    @available_if(takes_steps)
    def partial_fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Run one epoch on these rows, with the optimizer's moments kept."""
        return self._fit(X, y, sample_weight, partial=True)

    def predict(self, X: Any) -> np.ndarray:
        """Return (rows,) for one output, and otherwise (rows, outputs)."""
        logits = self._logits(X)
        return self.model_.output.forward(logits[:, 0] if self.n_outputs_ == 1 else logits)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.positive_only = self.loss == "poisson"
        return tags

    def _targets(self, y: Any, fresh: bool, partial: bool, classes: Any) -> tuple[np.ndarray, str]:
        out_activation = look_up("loss", self.loss, _OUT_ACTIVATIONS)
        y = check_array(
            y.toarray() if issparse(y) else y, ensure_2d=False, dtype=(np.float64, np.float32), input_name="y"
        )
        if self.loss == "poisson" and (y < 0).any():
            raise ValueError(f"y: loss='poisson' needs targets of at least 0; got {y.min():g}.")
        return y.reshape(len(y), -1), out_activation
