"""Scores of a segmentation, and their maps."""
