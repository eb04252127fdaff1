"""Training, evaluation and export. Needs the `train` extra."""
