"""Faint secret noise in the large weight tensors."""
