"""Asking a web service: the form of its requests, the connection, and the answers that were paid for."""
