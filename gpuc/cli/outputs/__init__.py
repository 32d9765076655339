"""From a model's outputs to the files of `-o` and to the terminal."""
