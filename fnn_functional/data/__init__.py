"""Data sets as repeatable sequences of batches."""
