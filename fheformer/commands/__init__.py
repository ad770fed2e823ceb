"""Each command as a function that returns what `--json` prints."""

from fheformer.bench.suite import bench
from fheformer.commands.deployment import decrypt, encrypt, evaluate, keygen, query, serve
from fheformer.commands.environment import env
from fheformer.commands.inspection import inspect
from fheformer.commands.local import convert, generate, glue, run
from fheformer.commands.training import distill

__all__ = [
    "bench",
    "convert",
    "decrypt",
    "distill",
    "encrypt",
    "env",
    "evaluate",
    "generate",
    "glue",
    "inspect",
    "keygen",
    "query",
    "run",
    "serve",
]
