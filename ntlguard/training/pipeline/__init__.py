"""The course of a training run: request, plan, run, resume and outputs."""
