"""Trees, keys, errors, and the stand-in arrays that tracing and exact derivatives share."""
