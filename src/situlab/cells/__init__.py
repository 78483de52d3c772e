"""Methods on cells: clusters, markers and embeddings."""
