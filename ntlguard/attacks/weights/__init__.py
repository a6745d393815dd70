"""Attacks on the weights, with no data."""
