"""NumPy function in, machine code out. Nothing here knows of networks."""
