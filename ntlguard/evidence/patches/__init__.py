"""Secret patterns under which the model was trained to fail."""
