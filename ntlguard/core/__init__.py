"""Errors, limits, progress and safe writes. No torch."""
