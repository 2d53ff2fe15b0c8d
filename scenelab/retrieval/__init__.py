"""Search a directory of images by their pooled embeddings, and choose which of them to label."""
