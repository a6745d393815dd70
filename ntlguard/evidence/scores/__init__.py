"""A secret tilt of the scores."""
