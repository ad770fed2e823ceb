"""Students that are cheaper to encrypt than their teachers: BPMax and Batch LayerNorm."""

from fheformer.distill import availability as availability
from fheformer.distill.files import load
from fheformer.distill.modules import BatchLayerNorm, BPMax
from fheformer.distill.run import Settings, distill

__all__ = ["BPMax", "BatchLayerNorm", "Settings", "distill", "load"]
