"""For researchers: the papers' tables, adaptation, rival methods and diagnostics."""
