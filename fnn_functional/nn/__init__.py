"""The mathematics of feedforward networks, in plain NumPy."""
