"""The files of a training run: where they lie, and its record. No torch."""
