"""The course of `mark`, and the same noise at the end of `train --patch`."""
