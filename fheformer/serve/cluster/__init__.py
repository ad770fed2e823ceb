"""Evaluation on the workers of a Ray cluster. Ray is imported when a Cluster is opened."""
