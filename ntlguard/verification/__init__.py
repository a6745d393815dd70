"""From a suspect and a key to one verdict."""
