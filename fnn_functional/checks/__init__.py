"""Gradient checks by finite differences."""

from fnn_functional.checks.functions import check_grad, check_vjp, numerical_grad
from fnn_functional.checks.models import check_model
from fnn_functional.checks.pieces import check_activation, check_loss
from fnn_functional.checks.report import LeafReport, Report

__all__ = [
    "LeafReport",
    "Report",
    "check_activation",
    "check_grad",
    "check_loss",
    "check_model",
    "check_vjp",
    "numerical_grad",
]
