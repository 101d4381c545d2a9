"""Bridges to other libraries. Each module needs its own extra."""
