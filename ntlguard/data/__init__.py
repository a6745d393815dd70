"""Named data sets, .npz files and class matching."""
