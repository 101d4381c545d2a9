"""Exact derivatives and other tools for research."""
