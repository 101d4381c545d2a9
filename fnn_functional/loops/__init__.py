"""Steps, folds and training runs."""
