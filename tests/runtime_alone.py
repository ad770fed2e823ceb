"""In an environment with fheformer-runtime alone: its size, its import time, and a query.

python runtime_alone.py CONVERTED_FOLDER ARGUMENTS_OF_QUERY...
"""

import subprocess
import sys
import tempfile
import time
from importlib.util import find_spec
from pathlib import Path

from serving import Served

assert not find_spec("torch")
assert not find_spec("transformers")
files = [path for path in Path(sys.prefix).rglob("*") if path.is_file() and not path.is_symlink()]
size = sum(path.stat().st_size for path in files) / 1e6
start = time.perf_counter()
subprocess.run([sys.executable, "-c", "import fheformer"], check=True)
print(f"It takes {size:.0f} MB, and imports in {time.perf_counter() - start:.2f} s.", flush=True)
assert size < 350

with tempfile.TemporaryDirectory() as folder:
    options = "--key-memory-gib", 2, "--threads", 2
    with Served(sys.argv[1], Path(folder), *options, tokens=False) as server:
        query = ["query", server.url, "--key-dir", f"{folder}/keys", *sys.argv[2:]]
        subprocess.run([sys.executable, "-m", "fheformer", *query], check=True)
