"""Attacks that need images, and no labels."""
