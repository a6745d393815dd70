"""Errors, schemas and safe writes. Nothing here imports torch."""
