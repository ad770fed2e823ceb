"""The plain model that a conversion starts from, whether it is on disk, on the hub or in memory."""

from fheformer.convert.checkpoint.in_memory import copy_module
from fheformer.convert.checkpoint.loading import load_checkpoint
from fheformer.convert.checkpoint.plain import Checkpoint

__all__ = ["Checkpoint", "copy_module", "load_checkpoint"]
