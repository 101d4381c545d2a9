"""`MLPClassifier` and `MLPRegressor`, which replace scikit-learn's by a change of import."""

from fnn_functional.core.errors import import_extra

import_extra("sklearn", "sklearn")

from fnn_functional.interop.sklearn.classifier import MLPClassifier  # noqa: E402
from fnn_functional.interop.sklearn.regressor import MLPRegressor  # noqa: E402

__all__ = ["MLPClassifier", "MLPRegressor"]
