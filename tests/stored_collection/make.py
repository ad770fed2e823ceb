"""Wrote this folder, with tests/ on the path. Run it again only in a copy, for a new format."""

import json
import tempfile
from pathlib import Path

from sentence_transformers import SentenceTransformer
from tiny_models import make_checkpoint

from fheformer import commands

HERE = Path(__file__).parent
DOCUMENTS = {"id": ["a", "b", "c"], "text": ["a good film", "how do vaccines work", "the wäter"]}

with tempfile.TemporaryDirectory() as folder:
    base = str(make_checkpoint(Path(folder), task="feature-extraction", num_hidden_layers=1))
    commands.index(base, DOCUMENTS, output=HERE / "collection", max_length=8)
    plain = SentenceTransformer(base)
    scores = plain.similarity(plain.encode("good film"), plain.encode(DOCUMENTS["text"]))[0]
rows = zip(*DOCUMENTS.values(), scores.tolist(), strict=True)
(HERE / "results.json").write_text(json.dumps(sorted(rows, key=lambda row: -row[2])))
