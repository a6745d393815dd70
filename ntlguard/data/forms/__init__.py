"""The forms in which image files and their labels come. Each gives a `Layout`."""
