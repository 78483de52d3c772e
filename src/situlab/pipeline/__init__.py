"""The public calls: whatever chains readers, methods, scores and exports."""
