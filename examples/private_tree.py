"""A decision tree that nobody shows, on genotypes that nobody shows. All data here is synthetic.

    python examples/private_tree.py [--people N]

It follows chapter 5 of Guimaraes's thesis (2023). Three parties run as separate processes, and pass
files through one folder. The client encrypts every marker. The model's owner turns a tree into a
table of 4^11 entries and encrypts that with the client's public key. The evaluator looks it up, and
learns only which markers the tree reads.
"""

from __future__ import annotations

import argparse
import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

from fheformer import tfhe

MARKERS, USED, DEPTH = 64, 11, 5  # a marker is 0, 1 or 2, in two bits
RISK_BITS = 4


def genotypes(people: int) -> np.ndarray:
    return np.random.default_rng(1).integers(3, size=(people, MARKERS))


def tree() -> tuple[list[int], np.ndarray]:
    """Return the markers that a random tree reads, and its answer for all their values."""
    random = np.random.default_rng(2)
    axes = np.indices((3,) * USED, sparse=True)

    def grow(depth: int) -> np.ndarray:
        if depth == 0:
            return np.array(random.integers(1 << RISK_BITS))
        is_low = axes[random.integers(USED)] <= random.integers(2)
        return np.where(is_low, grow(depth - 1), grow(depth - 1))

    markers = random.choice(MARKERS, USED, replace=False).tolist()
    return markers, np.broadcast_to(grow(DEPTH), (3,) * USED)


def run_client(shared: Path, people: int) -> None:
    """The secret key never leaves this process."""
    key = tfhe.SecretKey()
    key.public_key().save(shared / "public.key")
    for person, markers in enumerate(genotypes(people)):
        key.encrypt_indices(markers, 2).save(shared / f"genotype-{person}")
    print("sent", flush=True)
    sys.stdin.readline()
    answers = (tfhe.EncryptedInt.load(shared / f"risk-{person}") for person in range(people))
    print(json.dumps(list(map(key.decrypt, answers))))


def run_owner(shared: Path, _: int) -> None:
    markers, table = tree()
    tfhe.PublicKey.load(shared / "public.key").encrypt_table(table, RISK_BITS).save(shared / "tree")
    (shared / "markers.json").write_text(json.dumps(markers))


def run_evaluator(shared: Path, people: int) -> None:
    table = tfhe.EncryptedTable.load(shared / "tree")
    markers, start = json.loads((shared / "markers.json").read_text()), time.perf_counter()
    for person in range(people):
        genotype = tfhe.EncryptedIndices.load(shared / f"genotype-{person}")
        tfhe.look_up(table, genotype[markers]).save(shared / f"risk-{person}")
    print(f"The evaluator took {(time.perf_counter() - start) / people:.2f} s a person.")


def run_all(people: int) -> None:
    with tempfile.TemporaryDirectory() as shared:
        party = [sys.executable, __file__, "--people", str(people), "--shared", shared, "--party"]
        pipe = subprocess.PIPE
        with subprocess.Popen([*party, "client"], stdin=pipe, stdout=pipe, text=True) as client:
            assert client.stdout is not None
            client.stdout.readline()
            subprocess.run([*party, "owner"], check=True)
            subprocess.run([*party, "evaluator"], check=True)
            found = json.loads(client.communicate("answered\n")[0])
    markers, table = tree()
    expected = table[tuple(genotypes(people)[:, markers].T)].tolist()
    print(f"Synthetic risks, encrypted: {found}\nThe same tree in the clear: {expected}")
    sys.exit(found != expected)


if __name__ == "__main__":
    parties = {"client": run_client, "owner": run_owner, "evaluator": run_evaluator}
    parser = argparse.ArgumentParser(description="Private inference on synthetic genotypes.")
    parser.add_argument("--people", type=int, choices=range(1, 201), metavar="N", default=8)
    parser.add_argument("--party", choices=parties, help=argparse.SUPPRESS)
    parser.add_argument("--shared", type=Path, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.party:
        parties[options.party](options.shared, options.people)
    else:
        run_all(options.people)
