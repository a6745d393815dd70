"""The one training loop, and the terms in which methods and tasks talk to it."""
