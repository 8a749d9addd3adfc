"""One module per command: the Python function and its typed result."""
