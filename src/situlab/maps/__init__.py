"""Maps that need no segmentation."""
