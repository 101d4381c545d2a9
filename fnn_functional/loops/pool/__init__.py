"""How `sweep` gets its fits to other threads and processes, and their outcomes back."""
