"""Named data sets, folders and .npz files; class matching; and the fixed resizing and cropping of images."""
