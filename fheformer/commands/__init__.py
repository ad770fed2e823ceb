"""Each command as a function that returns what `--json` prints."""

from fheformer.bench.suite import bench
from fheformer.commands.caching import cache
from fheformer.commands.decryption import decrypt
from fheformer.commands.deployment import encrypt, evaluate, keygen, serve
from fheformer.commands.environment import env
from fheformer.commands.indexing import index
from fheformer.commands.inspection import inspect
from fheformer.commands.local import convert, generate, run
from fheformer.commands.querying import jobs, keys, query
from fheformer.commands.scores import glue, score
from fheformer.commands.searching import search
from fheformer.commands.training import distill

__all__ = [
    "bench",
    "cache",
    "convert",
    "decrypt",
    "distill",
    "encrypt",
    "env",
    "evaluate",
    "generate",
    "glue",
    "index",
    "inspect",
    "jobs",
    "keygen",
    "keys",
    "query",
    "run",
    "score",
    "search",
    "serve",
]
