"""Attacks that alter each image on its way to the stolen model."""
