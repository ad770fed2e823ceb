"""Evaluation on the workers of a Ray cluster. Ray is imported when a Cluster is opened."""

from fheformer.runtime.cluster.driver import Cluster, ClusterServer

__all__ = ["Cluster", "ClusterServer"]
