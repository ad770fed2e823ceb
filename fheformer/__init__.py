"""Transformer inference on encrypted text. Importing this loads no torch."""

from fheformer.errors import FHEFormerError, OutOfRangeError
from fheformer.model import FHEModel
from fheformer.pipelines import pipeline
from fheformer.runtime.client import Client
from fheformer.runtime.input_files import read_texts
from fheformer.runtime.outputs import Outputs
from fheformer.runtime.server import Server
from fheformer.runtime.storage.keys import EvaluationKeys
from fheformer.runtime.storage.messages import Request, Response

__version__ = "0.1.0"

__all__ = [
    "Client",
    "EvaluationKeys",
    "FHEFormerError",
    "FHEModel",
    "OutOfRangeError",
    "Outputs",
    "Request",
    "Response",
    "Server",
    "pipeline",
    "read_texts",
]
