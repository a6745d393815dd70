"""Adding the `weights` and `scores` evidence to a model."""
