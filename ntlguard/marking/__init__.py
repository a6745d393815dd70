"""The course of `mark`."""
