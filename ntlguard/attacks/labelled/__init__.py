"""Attacks that need labelled images."""
