"""`fheformer.tfhe`. Every width on a toy ring, and the thesis's functions at full security."""

import itertools
import random
from pathlib import Path

import numpy as np
import pytest
from support import python

from fheformer import _native, lut, tfhe
from fheformer.errors import FormatError, InputError


def make_sides(insecure):
    key = tfhe.SecretKey(insecure=insecure)
    return key, tfhe.Evaluator(key.generate_keys(), threads=2)


@pytest.fixture(scope="module")
def toy():
    return make_sides(True)


@pytest.fixture(scope="module")
def secure():
    return make_sides(False)


def values_of(bits, signed):
    return range(-(2 ** (bits - 1)), 2 ** (bits - 1)) if signed else range(2**bits)


def pairs_of(values, count):
    """The edges, seeded samples, and neighbours that differ in one bit."""
    draw, low, high = random.Random(0).randrange, values.start, values.stop
    edges = {low, low + 1, (low + high) // 2 - 1, (low + high) // 2, high - 1}
    yield from itertools.product(edges, repeat=2)
    for _ in range(count):
        a, bit = draw(low, high), 1 << draw((high - low - 1).bit_length())
        yield from ((a, draw(low, high)), (a, low + ((a - low) ^ bit)))


def check_pairs(sides, names, bits, signed, count):
    (key, evaluator), values = sides, values_of(bits, signed)
    for a, b in pairs_of(values, count):
        x, y = (key.encrypt(value, bits, signed=signed) for value in (a, b))
        total = values[(a + b - values.start) % 2**bits]
        expected = {"add": total, "maximum": max(a, b), "less": a < b, "equal": a == b}
        for name in names:
            assert key.decrypt(getattr(evaluator, name)(x, y)) == expected[name], (name, a, b)


@pytest.mark.parametrize("signed", [False, True])
@pytest.mark.parametrize("bits", [1, 2, 3, 7, 8, 18, 32, 64])
def test_two_operands_of_any_width(toy, bits, signed):
    check_pairs(toy, ("add", "maximum", "less", "equal"), bits, signed, 10)


@pytest.mark.parametrize("bits", [1, 2, 3, 4, 5, 8, 9, 12])
def test_tables_and_relu_of_any_width(toy, bits):
    (key, evaluator), values = toy, values_of(bits, True)
    table = np.random.default_rng(bits).integers(2**11, size=len(values))
    for value in {*values[:: max(len(values) // 40, 1)], values[-1], -1, 0}:
        x = key.encrypt(value, bits, signed=True)
        assert key.decrypt(evaluator.apply(table, x, 11, signed=False)) == table[value - values[0]]
        assert key.decrypt(evaluator.apply(lambda v: v < 0, x, 1, signed=False)) == (value < 0)
        assert key.decrypt(evaluator.relu(x)) == max(value, 0)


def test_results_and_plain_integers_go_into_further_operations(toy):
    key, evaluator = toy
    x, plain = key.encrypt(3, 8, signed=True), 3
    for step in range(60):
        x = evaluator.maximum(evaluator.apply(lambda v: v * 5 % 200 - 100, x), -50)
        x = evaluator.relu(evaluator.add(step, x))
        plain = max((max(plain * 5 % 200 - 100, -50) + step + 128) % 256 - 128, 0)
    assert key.decrypt(x) == plain
    assert key.decrypt(evaluator.apply([2**64 - 1, 1], evaluator.less(x, -1), 64)) == 2**64 - 1


def test_the_thesis_functions_of_one_operand_on_every_input_at_full_security(secure):
    key, evaluator = secure
    table = np.random.default_rng(0).permutation(64)
    assert [key.decrypt(evaluator.apply(table, key.encrypt(v, 6))) for v in range(64)] == [*table]
    for value in range(-128, 128):
        assert key.decrypt(evaluator.relu(key.encrypt(value, 8, signed=True))) == max(value, 0)


def test_the_thesis_functions_of_two_operands_at_full_security(secure):
    check_pairs(secure, ("less",), 32, False, 8)
    check_pairs(secure, ("maximum", "add"), 8, True, 8)


def test_results_are_as_noisy_as_derived_and_no_more_than_an_operand_may_be(secure):
    key, evaluator = secure

    def variance(integers):
        phases = np.array([key.handle.phases(x.digits, x.bits) for x in integers], np.uint64)
        return np.mean(np.square((phases * np.uint64(32)).astype(np.int64) / 2.0**69))

    def fresh(count, value, bits):
        return [key.encrypt(value, bits) for _ in range(count)]

    # Keys cannot be seeded, so each count leaves its bound over five standard errors away. The
    # digits of one table or maximum share their noise, and count as one sample.
    assert 0.6 < variance(fresh(12, 2**40 + 12345, 64)) / (2.0**-94 / 3) < 1.6
    sums = [evaluator.add(x, 5) for x in fresh(12, 2**40 + 12345, 64)]
    assert 0.6 < variance(sums) / key.owner.context().bootstrap_variance < 1.6
    assert variance(evaluator.apply([0, 3] * 128, x, 2) for x in fresh(24, 77, 8)) < 2**-25.5
    assert variance(evaluator.maximum(x, 3) for x in fresh(320, 0, 2)) < 2**-25.5


def test_a_table_of_four_million_entries_at_full_security(secure):
    key, evaluator = secure
    values = np.random.default_rng(0).integers(16, size=(2048, 2048))
    table = key.public_key().encrypt_table(values, 4)
    for row, column in ((0, 0), (2047, 2047), (1234, 567)):
        found = tfhe.look_up(table, key.encrypt_indices([row, column], 11))
        assert key.decrypt(found) == values[row, column]
        found = evaluator.apply(values.ravel(), key.encrypt(row * 2048 + column, 22), 4)
        assert key.decrypt(found) == values[row, column]


@pytest.mark.parametrize("shape", [(1,), (2,), (5, 3), (3, 3, 3), (600,), (40, 64)])
def test_a_table_of_any_shape_is_looked_up_and_goes_through_files(toy, shape, tmp_path):
    (key, evaluator), draw = toy, np.random.default_rng(0).integers
    values = draw(-16, 16, size=shape)

    def stored(thing, **options):
        thing.save(tmp_path / type(thing).__name__)
        return type(thing).load(tmp_path / type(thing).__name__, **options)

    public = stored(key.public_key(), allow_insecure=True)
    table, again = (
        stored(public.encrypt_table(values, 5, signed=True)),
        stored(key, allow_insecure=True),
    )
    for place in ([size - 1 for size in shape], *draw(shape, size=(4, len(shape))).tolist()):
        indices = stored(key.encrypt_indices([0, *place[::-1]], table.index_bits))
        found = stored(tfhe.look_up(table, indices[:0:-1]))
        assert again.decrypt(evaluator.relu(found)) == max(values[tuple(place)], 0)
        assert again.decrypt(found) == values[tuple(place)]


def test_mistakes_are_named(toy):
    key, evaluator = toy
    x, other, public = key.encrypt(1, 4), tfhe.SecretKey(insecure=True), key.public_key()
    table = public.encrypt_table([[1, 2], [3, 0]], 2)
    for message, attempt in {
        "uint4 holds 0 to 15, not 16": lambda: key.encrypt(16, 4),
        "int4 holds -8 to 7, not -9": lambda: key.encrypt(-9, 4, signed=True),
        "from 1 to 64, but is 65": lambda: key.encrypt(1, 65),
        "expected whole numbers": lambda: key.encrypt(1.5, 4),
        "takes one integer": lambda: key.encrypt([1], 4),
        "uint4 and uint5": lambda: evaluator.add(x, key.encrypt(1, 5)),
        "expected EncryptedInt, but got int": lambda: evaluator.less(1, 2),
        "another secret key": lambda: evaluator.add(x, other.encrypt(1, 4)),
        "under another": lambda: other.decrypt(x),
        "not 225": lambda: evaluator.apply(lambda v: v * v, x),
        "list of 16 values": lambda: evaluator.apply([1, 2], x),
        "round them first": lambda: evaluator.apply(np.zeros(16), x),
        "up to 24 bits, not 25": lambda: evaluator.apply(abs, key.encrypt(1, 25)),
        "takes 2 indices of 1 bits": lambda: tfhe.look_up(table, key.encrypt_indices([1], 1)),
        r"shape \(0,\)": lambda: public.encrypt_table([], 2),
        r"shape \(\)": lambda: public.encrypt_table(1, 2),
        r"shape \(1, 5000\)": lambda: public.encrypt_table(np.zeros((1, 5000), int), 2),
    }.items():
        with pytest.raises(InputError, match=message):
            attempt()


def test_toy_keys_and_other_files_are_refused(toy, tmp_path):
    key = toy[0]
    key.save(tmp_path / "secret"), key.public_key().save(tmp_path / "public")
    lut.SecretKey(insecure_log_degree=9).save(tmp_path / "other")
    for kind, name, message in (
        (tfhe.SecretKey, "secret", "toy key"),
        (tfhe.PublicKey, "public", "toy key"),
        (tfhe.SecretKey, "other", "other parameters"),
        (tfhe.EvaluationKeys, "public", "holds the public key"),
    ):
        with pytest.raises(FormatError, match=message):
            kind.load(tmp_path / name)
    with pytest.raises(InputError, match="holds a secret key"):
        key.save(tmp_path / "secret")
    assert (tmp_path / "secret").stat().st_mode & 0o777 == 0o600


def test_the_secret_is_dense_and_of_the_published_size(secure):
    bits = secure[0].handle.bits()
    assert len(bits) == 2048
    assert 0.43 < bits.mean() < 0.57
    with pytest.raises(ValueError, match="too sparse"):
        _native.TfheSecret(secure[0].owner.context(), bits * (np.arange(2048) < 500))


def test_three_parties_evaluate_a_private_tree():
    done = python(Path(__file__).parents[1] / "examples/private_tree.py", "--people", 3)
    assert done.returncode == 0, done.stderr
    assert len({line.partition(": ")[2] for line in done.stdout.splitlines()[-2:]}) == 1
