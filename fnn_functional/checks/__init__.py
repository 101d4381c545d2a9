"""Gradient checks by finite differences."""
