"""Classifiers: where they come from, their files and exports, and measuring them."""
