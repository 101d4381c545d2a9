"""What the two estimators share: `fit`, the fitted attributes, and the forward pass."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, Self

import numpy as np
from scipy.sparse import issparse
from sklearn.base import BaseEstimator
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils.validation import check_is_fitted, column_or_1d, validate_data

from fnn_functional.core.trees import frozen_copy, tree_leaves
from fnn_functional.interop.sklearn.arguments import Arguments, checked
from fnn_functional.interop.sklearn.lbfgs import fit_lbfgs
from fnn_functional.interop.sklearn.objective import initial_params, network
from fnn_functional.interop.sklearn.outcome import Outcome
from fnn_functional.interop.sklearn.rows import Rows, as_input, checked_weights
from fnn_functional.interop.sklearn.stochastic import Progress, fit_stochastic
from fnn_functional.nn.backprop import forward_pass
from fnn_functional.nn.model import Model, Params
from fnn_functional.nn.params import as_params

_CURVES = ("loss_curve_", "best_loss_", "validation_scores_", "best_validation_score_")  # lbfgs has none of these


def takes_steps(estimator: Arguments) -> bool:
    if estimator.solver == "lbfgs":
        raise AttributeError("partial_fit needs the solver 'adam' or 'sgd'; got 'lbfgs'.")
    return True


class BaseMLP(Arguments, BaseEstimator):
    """A subclass says how its targets become numbers, and its outputs predictions."""

    model_: Model
    coefs_: list[np.ndarray]
    intercepts_: list[np.ndarray]
    loss_curve_: list[float]
    validation_scores_: list[float] | None
    _progress: Progress

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Learn from X, (rows, features), dense or sparse, and y, (rows,) or (rows, outputs).

        With `warm_start`, go on from the present `coefs_` and `intercepts_`. A fit that fails changes nothing.
        """
        return self._fit(X, y, sample_weight, partial=False)

    @property
    def params_(self) -> Params:
        """A read-only copy of `coefs_` and `intercepts_`, to use with `model_` in `ff.forward` and the rest."""
        return frozen_copy(self._params())

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags

    def _targets(self, y: Any, fresh: bool, partial: bool, classes: Any) -> tuple[np.ndarray, str]:
        """Return y as (rows, outputs) numbers, and the name of the output activation."""
        raise NotImplementedError

    def _fit(self, X: Any, y: Any, sample_weight: Any, partial: bool, classes: Any = None) -> Self:
        arguments = checked(self)
        if partial and arguments.early_stopping:
            raise ValueError("partial_fit does not support early_stopping=True, since it holds no rows out.")
        fresh = not (hasattr(self, "coefs_") and (partial or arguments.warm_start))
        with self._undone_on_error(), np.errstate(all="ignore"):  # overflow is reported once, as an error
            params = None if fresh else self._params()
            data, self.out_activation_ = self._rows(X, y, sample_weight, params, partial, classes)
            model = network(arguments, data.x.shape[1], data.y.shape[1], self.out_activation_)
            if params is None:
                params, self._progress = initial_params(arguments, model, data.x.dtype), Progress()
            elif model.sizes != self.model_.sizes:
                raise ValueError(
                    f"hidden_layer_sizes and y ask for layers of {model.sizes}, but those fitted so far are "
                    f"{self.model_.sizes}. To start afresh, call fit with warm_start=False."
                )
            if arguments.solver == "lbfgs":
                outcome = fit_lbfgs(arguments, model, params, data)
            else:
                outcome, self._progress = fit_stochastic(arguments, model, params, data, self._progress, partial)
            if outcome.diverged or not all(np.isfinite(leaf).all() for leaf in tree_leaves(outcome.params)):
                raise ValueError(
                    f"Solver produced non-finite parameter weights or loss by iteration {outcome.iterations}. "
                    "Scale X and y, or lower learning_rate_init."
                )
        self._keep(arguments, model, outcome, fresh)
        if outcome.unconverged:
            warnings.warn(outcome.unconverged, ConvergenceWarning, stacklevel=3)
        return self

    @contextmanager
    def _undone_on_error(self) -> Iterator[None]:
        """scikit-learn's checks on data set attributes as they go."""
        before = dict(vars(self))
        try:
            yield
        except BaseException:
            self.__dict__ = before
            raise

    def _rows(
        self, X: Any, y: Any, sample_weight: Any, params: Params | None, partial: bool, classes: Any
    ) -> tuple[Rows, str]:
        dtype = (np.float64, np.float32) if params is None else params[0][0].dtype
        X, y = self._validated(X, y=y, dtype=dtype, reset=params is None, multi_output=True)
        if y.ndim == 2 and y.shape[1] == 1:
            y = column_or_1d(y.toarray() if issparse(y) else y, warn=True)
        y, out_activation = self._targets(y, params is None, partial, classes)
        return Rows(
            X, np.ascontiguousarray(y, X.dtype), checked_weights(sample_weight, len(y), X.dtype)
        ), out_activation

    def _validated(self, X: Any, **options: Any) -> Any:
        try:
            return validate_data(self, X, accept_sparse="csr", order="C", **options)
        except ValueError as error:
            # For columns in another order, scikit-learn's message does not say which.
            given, known = list(getattr(X, "columns", ())), list(getattr(self, "feature_names_in_", ()))
            if set(given) != set(known) or not (moved := [p for p in zip(given, known, strict=False) if p[0] != p[1]]):
                raise
            places = "; ".join(f"{name!r} where fit had {expected!r}" for name, expected in moved[:5])
            raise ValueError(f"{error}X has {places}. Use X[estimator.feature_names_in_].") from None

    def _keep(self, arguments: Arguments, model: Model, outcome: Outcome, fresh: bool) -> None:
        """Set the fitted attributes. `coefs_` and `intercepts_` are writable, and are what later calls read."""
        self.coefs_ = [np.array(weight) for weight, _ in outcome.params]
        self.intercepts_ = [np.array(bias) for _, bias in outcome.params]
        self.model_, self.n_layers_, self.n_outputs_ = model, len(model.sizes), model.sizes[-1]
        self.loss_, self.n_iter_, self.engine_ = outcome.loss, outcome.iterations, outcome.engine
        self.t_ = self._progress.rows_seen
        for name in _CURVES if fresh else ():
            self.__dict__.pop(name, None)
        if arguments.solver == "lbfgs":
            return
        progress, validated = self._progress, arguments.early_stopping
        self.loss_curve_ = getattr(self, "loss_curve_", [])
        self.loss_curve_.extend(progress.losses)  # in place, since `partial_fit` may run very often
        scores = getattr(self, "validation_scores_", None) or []
        self.validation_scores_ = scores + progress.scores if validated else None
        self.best_loss_ = None if validated else progress.best_loss
        self.best_validation_score_ = progress.best_score if validated else None

    def _params(self) -> Params:
        check_is_fitted(self, "coefs_")
        return as_params(self.model_, tuple(zip(self.coefs_, self.intercepts_, strict=True)))

    def _logits(self, X: Any) -> np.ndarray:
        params = self._params()
        x = self._validated(X, dtype=params[0][0].dtype, reset=False)
        return forward_pass(self.model_, params, as_input(x), None, None)[1]
