"""The ownership test: probes, queries and the exact p-value."""
