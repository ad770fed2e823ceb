"""Transformer inference on encrypted text. Importing this loads no torch."""

from fheformer.errors import FHEFormerError, OutOfRangeError
from fheformer.inputs.files.reader import read_texts
from fheformer.model import FHEModel
from fheformer.pipelines.factory import pipeline
from fheformer.runtime.backends.base import Backend
from fheformer.runtime.client import Client
from fheformer.runtime.outputs import Outputs
from fheformer.runtime.server import Server
from fheformer.search.searcher import Searcher
from fheformer.storage.keys import EvaluationKeys
from fheformer.storage.messages import Request, Response

__version__ = "0.2.0"

__all__ = [
    "Backend",
    "Client",
    "EvaluationKeys",
    "FHEFormerError",
    "FHEModel",
    "OutOfRangeError",
    "Outputs",
    "Request",
    "Response",
    "Searcher",
    "Server",
    "pipeline",
    "read_texts",
]
