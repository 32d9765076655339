"""From the files of `-i` to a model's inputs."""
