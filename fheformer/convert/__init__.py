"""From a checkpoint to a program. Only loading and tracing import torch."""
