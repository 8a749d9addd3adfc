"""What every column of a dataset means. It is guessed here, once; all other code asks."""
