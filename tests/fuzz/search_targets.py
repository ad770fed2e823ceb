"""Targets for private search: a collection's files, and each side's messages."""

import shutil
from contextlib import suppress

import msgspec
from mutations import damage, forge
from targets import STORED, command

from fheformer import FHEFormerError, Searcher
from fheformer.search.protocol import Query, decoded

COLLECTION = STORED.with_name("stored_collection") / "collection"


class Collections:
    def __init__(self, root):
        self.folder = shutil.copytree(COLLECTION, root / "collection")

    def __call__(self, random):
        path = random.choice(sorted(self.folder.glob("*.fhe")))
        kept = {file: file.read_bytes() for file in self.folder.glob("*.fhe")}
        path.write_bytes(random.choice([forge] * 9 + [damage])(random, kept[path]))
        try:
            if random.random() < 0.2:
                return command("index", "-o", self.folder, "--remove", "b")
            return command("search", self.folder, "--text", "good", "--top-k", 1, "--threads", 1)
        finally:
            for file, whole in kept.items():
                file.write_bytes(whole)


class Searches:
    """A query on its way to the server, or the answer on its way back."""

    def __init__(self, root):
        self.searcher = Searcher(COLLECTION, threads=1)
        self.ask = self.searcher._link.ask

    def __call__(self, random):
        spoiled, is_query = random.choice(("scores", "fetch")), random.random() < 0.7

        def ask(route, query, size):
            if route == spoiled and is_query:
                sent = damage(random, msgspec.msgpack.encode(query), random.random() < 0.2)
                query = decoded(Query, sent, "the query")
            answer = self.ask(route, query, size)
            return answer if is_query or route != spoiled else damage(random, answer, False)

        self.searcher._link.ask = ask
        with suppress(FHEFormerError):
            return bool(self.searcher.search("good", 1))
        return False


SEARCH_TARGETS = {"collections": Collections, "searches": Searches}
