"""Faint secret noise in the weight tensors."""
