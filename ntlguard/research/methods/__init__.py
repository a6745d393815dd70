"""H-NTL's rivals, and the methods of `adapt`."""
