"""Random operations for training, on N x 3 x H x W float tensors that hold 0 to 255."""
