"""Against OpenFHE, in its own Python: its ciphertexts through our kernels, and the benchmark."""

import json
import platform
import sys

import numpy as np
import pytest

from fheformer import _native
from fheformer.bench.openfhe_peer import openfhe
from fheformer.bench.peer import NotTimedError, call
from fheformer.cli.main import main
from fheformer.convert.recipes import choose_recipe
from fheformer.ir.first_rules import first_recipe

DEGREE = 1024
# OpenFHE encrypts and rotates, then shows every residue of the result and of its secret.
MAKE = f"""
import json, openfhe as o, sys
p = o.CCParamsCKKSRNS()
p.SetSecurityLevel(o.HEStd_NotSet); p.SetRingDim({DEGREE}); p.SetMultiplicativeDepth(2)
p.SetFirstModSize(48); p.SetScalingModSize(40); p.SetScalingTechnique(o.FIXEDMANUAL)
c = o.GenCryptoContext(p)
for feature in (o.PKE, o.KEYSWITCH, o.LEVELEDSHE): c.Enable(feature)
k = c.KeyGen(); c.EvalRotateKeyGen(k.secretKey, [3])
x = c.EvalRotate(c.Encrypt(k.publicKey, c.MakeCKKSPackedPlaintext(json.loads(sys.argv[1]))), 3)
print(json.dumps([json.loads(o.Serialize(item, o.JSON)) for item in (x, k.secretKey)]))
"""


@pytest.fixture(scope="module")
def peer():
    if (sys.platform, platform.machine()) != ("linux", "x86_64"):
        pytest.skip("OpenFHE-Python's wheel is for x86-64 Linux")
    try:
        return openfhe(None, installs=True)
    except NotTimedError as error:
        pytest.skip(str(error))


def limbs(tree):
    """Yield (prime, residues) for each vector in a serialised object."""
    if isinstance(tree, dict) and isinstance(tree.get("v"), list) and len(tree["v"]) == DEGREE:
        yield int(tree["m"]["v"]), tree["v"]
    elif isinstance(tree, dict | list):
        for child in tree.values() if isinstance(tree, dict) else tree:
            yield from limbs(child)


def evaluation_points(root, q):
    return [pow(root, 2 * int(f"{p:010b}"[::-1], 2) + 1, q) for p in range(DEGREE)]


def roots(q):
    """Ours comes from the smallest base that gives one; OpenFHE takes the smallest of all."""
    candidates = (pow(base, (q - 1) // (2 * DEGREE), q) for base in range(2, 1000))
    ours = next(root for root in candidates if pow(root, DEGREE, q) == q - 1)
    return ours, min(evaluation_points(ours, q))


def packed(q, residues):
    ours, theirs = (evaluation_points(root, q) for root in roots(q))
    value_at, bits = dict(zip(theirs, residues, strict=True)), q.bit_length()
    number = sum(value_at[point] << (bits * i) for i, point in enumerate(ours))
    return number.to_bytes(DEGREE * bits // 8, "little")


def secret_coefficients(q, residues):
    inverses = [pow(point, -1, q) for point in evaluation_points(roots(q)[1], q)]
    terms = [residue * pow(DEGREE, -1, q) % q for residue in residues]
    for _ in range(DEGREE):
        yield (sum(terms) + 1) % q - 1
        terms = [term * inverse % q for term, inverse in zip(terms, inverses, strict=True)]


def test_every_kernel_set_decrypts_what_openfhe_encrypted_and_rotated(peer):
    values = np.random.default_rng(0).uniform(-1, 1, DEGREE // 2)
    done = call([peer.command[0], "-c", MAKE, json.dumps(values.tolist())], peer.environment)
    assert done.returncode == 0, done.stderr
    ciphertext, secret = (list(limbs(tree)) for tree in json.loads(done.stdout))
    lowest = [*ciphertext[:2], *ciphertext[3:5]]  # of the body, then of the mask
    data = b"".join(packed(*limb) for limb in lowest)
    coefficients = np.array(list(secret_coefficients(*secret[0])), dtype=np.int8)

    spare = choose_recipe(10, 2, 35, bootstraps=False, insecure=True)
    primes = [q for q, _ in lowest[:2]]
    special = [q for q in spare.special + spare.low[1:3] if q not in primes]
    parameters = _native.Parameters(first_recipe(10, [*primes, *spare.low[3:]], [], special, True))
    for kernel in _native.available_kernels():
        key = _native.SecretKey(_native.Context(parameters, kernel, 1), np.tile(coefficients, 2))
        found = key.decrypt(data, 0, DEGREE // 2) * parameters.scale(0) / 2**40
        np.testing.assert_allclose(found, np.roll(values, -3), atol=1e-6)


def test_bench_runs_beside_the_peer(peer, capsys):
    assert main(["bench", "rotate", "--peers", "openfhe", "--json"]) == 0
    report = json.loads(capsys.readouterr().out)
    (row,) = report["rows"]
    assert (row["name"], row["peer"], row["peer_seconds"]) == (
        "rotate",
        "OpenFHE-Python",
        report["r_seconds"],
    )
    assert row["seconds"] > 0
    assert 1160 <= row["log_q"] < row["log_qp"] <= 1747
    assert row["worst_slot_bits"] > 25
