"""Exact derivatives and other tools for research."""

from fnn_functional.analysis.curvature import hvp
from fnn_functional.analysis.fitting import minimize
from fnn_functional.analysis.jacobians import jacobian, ntk, per_example_grads

__all__ = ["hvp", "jacobian", "minimize", "ntk", "per_example_grads"]
