"""Domain adaptation: NCI, DANN and ERM."""
