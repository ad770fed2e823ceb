"""Evaluation on the workers of a Ray cluster. Ray is imported when a Cluster is opened."""

from fheformer.runtime.cluster.driver import Cluster, ClusterServer, require_no_decoder

__all__ = ["Cluster", "ClusterServer", "require_no_decoder"]
