"""Train a protection: the loop, the methods, the protections and the course of a run."""
