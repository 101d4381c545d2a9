"""Optimizers as chains of small pure parts, and schedules for their rates."""
