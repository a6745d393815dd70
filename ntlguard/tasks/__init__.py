"""Tasks build the allowed and blocked streams, and check that the protection took."""
