"""The key file, its patches and the public claim."""
