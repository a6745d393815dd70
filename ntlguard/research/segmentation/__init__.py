"""Multimodal material segmentation, for the NCI paper's Table 3."""
