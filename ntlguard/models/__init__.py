"""Backbones, the VAE, evaluation and the model file."""
