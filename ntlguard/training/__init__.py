"""The one training loop, and the terms in which methods and protections talk to it."""
