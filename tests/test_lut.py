"""`fheformer.lut`, on a toy ring and at full security."""

import math
import stat

import numpy as np
import pytest
from scipy import special

from fheformer import Client, _native, lut
from fheformer.errors import FormatError, InputError
from fheformer.lut.arrays import as_samples
from fheformer.lut.product import apply_to_product, encrypt_columns

GRID, BYTES = lut.Grid(-16, 16), lut.Grid(0, 512)
RANDOM_TABLE = np.random.default_rng(0).integers(512, size=512)


def gelu(x):
    return x * special.ndtr(x)


@pytest.fixture(scope="module")
def key():
    return lut.SecretKey(insecure_log_degree=9)


@pytest.fixture(scope="module")
def evaluator(key):
    return lut.Evaluator(key.generate_keys())


def test_a_full_batch_is_exact_and_its_noise_is_as_derived_at_128_bits():
    key, count = lut.SecretKey(), 32768
    evaluator, parameters = lut.Evaluator(key.generate_keys()), key.ring.parameters
    *chain, sample_prime, _ = parameters.primes
    assert np.log2(chain).sum() <= _native.modulus_limit(parameters.degree) == 868
    assert math.log2(sample_prime) <= _native.modulus_limit(parameters.sample_degree) == 26

    values = np.linspace(-16, 16, count)
    x, indices = key.encrypt(values, GRID), GRID.nearest(values)
    assert len(set(indices)) == 512
    assert 3.1 < np.std(_noise(key, x, 128 * indices)) * sample_prime / 65537 < 3.4
    smooth, rough = evaluator.apply_many([gelu, RANDOM_TABLE], x)
    assert np.array_equal(key.decrypt(smooth), np.rint(16 * gelu(GRID.points))[indices] / 16)
    assert np.abs(key.decrypt(smooth) - gelu(values)).mean() < 0.025
    assert np.array_equal(key.decrypt(rough), RANDOM_TABLE[indices])

    # The identity on all residues shows the noise that a second table would have to round away.
    exact = 128 * RANDOM_TABLE[indices]
    samples = as_samples(rough.pairs[0], parameters.sample_degree)
    pairs = np.array(evaluator._native.apply(*samples, [np.arange(65537)]))
    seen = _noise(key, lut.EncryptedArray((count,), BYTES, x.ring, pairs), exact)
    switch, total = parameters.switch_noise, parameters.input_noise
    # The switch's digits have a mean, so a sixth of its variance is a drift along the batch that
    # the key fixes. One key says little of that part, and neighbours' differences leave it out.
    switched, drift = _noise(key, rough, exact), switch**2 / 6
    assert 0.92 < np.diff(switched).var() / 2 / (switch**2 - drift) < 1.08
    assert 0.87 < np.diff(seen).var() / 2 / (total**2 + switch**2 - 2 * drift) < 1.13
    assert 0.85 < switched.std() / switch < 1.4
    assert math.erfc(63.5 / total / math.sqrt(2)) < 2**-48


def _noise(key, x, exact):
    return (key._residues(x) - exact + 32768) % 65537 - 32768


@pytest.mark.parametrize("shape", [(), (0,), (3, 0), (7,), (3, 400)], ids=str)
def test_any_shape_keeps_its_order_through_two_tables(shape, key, evaluator):
    values = np.random.default_rng(1).integers(512, size=shape)
    x = key.encrypt(values, BYTES)
    y = evaluator.apply(lambda v: v % 7 - 3, evaluator.apply(RANDOM_TABLE, x, BYTES))
    assert y.shape == key.decrypt(y).shape == shape
    assert np.array_equal(key.decrypt(y), RANDOM_TABLE[values] % 7 - 3)


@pytest.mark.parametrize("kernel", _native.available_kernels())
def test_tables_share_an_input_and_every_kernel_set_gives_the_same_bits(
    kernel, key, evaluator, monkeypatch
):
    keys, x = key.generate_keys(), key.encrypt(GRID.points, GRID)
    tables = [lambda v: v > 0, math.floor, lambda v: 3.0]
    expected = lut.Evaluator(keys).apply_many(tables, x)
    monkeypatch.setenv("FHEFORMER_KERNEL", kernel)
    found = lut.Evaluator(keys, threads=1).apply_many(tables, x)
    for table, one, other in zip(tables, found, expected, strict=True):
        assert key.decrypt(one).tolist() == list(map(table, GRID.points))
        assert np.array_equal(one.pairs, other.pairs)
    assert evaluator.apply_many([], x) == []


def test_a_covering_grid_is_the_finest_and_holds_whole_numbers():
    random = np.random.default_rng(2)
    for _ in range(200):
        values = random.normal(size=3) * 10.0 ** random.integers(-9, 9) + random.normal()
        grid = lut.Grid.covering(values)
        assert grid.step <= 2.01 * np.ptp(values) / 511
        assert np.abs(grid.points[grid.nearest(values)] - values).max() <= grid.step / 2
        whole = random.integers(512, size=4) + random.integers(-(10**9), 10**9)
        grid = lut.Grid.covering(whole)
        assert np.array_equal(grid.points[grid.nearest(whole)], whole)


def test_a_product_in_coefficients_feeds_the_table(key, evaluator):
    random = np.random.default_rng(3)
    matrix, weights = random.normal(size=(11, 40)), random.normal(0, 0.3, (70, 40))
    x = encrypt_columns(key, matrix)
    found = key.decrypt(apply_to_product(evaluator, gelu, x, weights, GRID))
    np.testing.assert_allclose(found, gelu(weights @ matrix.T), atol=0.1)
    with pytest.raises(InputError, match="too large"):
        apply_to_product(evaluator, gelu, x, 1e9 * weights, GRID)


def test_three_parties_exchange_files(key, toy_folder, tmp_path):
    key.save(secret := tmp_path / "secret")
    key.generate_keys().save(tmp_path / "keys")
    key.encrypt([[1.0, -2.5]], GRID).save(tmp_path / "x")
    evaluator = lut.Evaluator(lut.EvaluationKeys.load(tmp_path / "keys"))
    evaluator.apply(abs, lut.EncryptedArray.load(tmp_path / "x")).save(tmp_path / "y")
    again = lut.SecretKey.load(secret, allow_insecure=True)
    assert again.decrypt(lut.EncryptedArray.load(tmp_path / "y")).tolist() == [[1.0, 2.5]]

    assert stat.S_IMODE(secret.stat().st_mode) == 0o600
    with pytest.raises(InputError, match="holds a secret key"):
        again.save(secret)
    with pytest.raises(FormatError, match="toy key"):
        lut.SecretKey.load(secret)
    with pytest.raises(FormatError, match="holds the table keys"):
        lut.EncryptedArray.load(tmp_path / "keys")
    Client.from_pretrained(toy_folder, allow_insecure=True).save_secret_key(tmp_path / "other")
    with pytest.raises(FormatError, match="belongs to a model"):
        lut.SecretKey.load(tmp_path / "other")


def test_bad_input_is_named(key, evaluator):
    x, stranger = key.encrypt([1], GRID), lut.SecretKey(insecure_log_degree=9)
    for message, call in [
        ("low < high", lambda: lut.Grid(1, 1)),
        ("low < high", lambda: lut.Grid(0, math.nan)),
        ("too close", lambda: lut.Grid(1, 1 + 1e-15)),
        ("16.5, which is outside", lambda: key.encrypt([0, 16.5], GRID)),
        ("finite real", lambda: key.encrypt([math.inf], GRID)),
        ("finite real", lambda: key.encrypt(["1"], GRID)),
        ("finite real", lambda: key.encrypt([[1], [1, 2]], GRID)),
        ("must be a Grid", lambda: key.encrypt([1], (-16, 16))),
        ("each of 512", lambda: evaluator.apply([1, 2], x)),
        ("finite real", lambda: evaluator.apply(lambda v: None, x)),
        ("no value at -16", lambda: evaluator.apply(math.log, x)),
        ("outside", lambda: evaluator.apply(lambda v: v * v, x, GRID)),
        ("for each table", lambda: evaluator.apply_many([abs], x, [])),
        ("list of tables", lambda: evaluator.apply_many(abs, x)),
        ("expected an EncryptedArray", lambda: evaluator.apply(abs, [1])),
        ("another secret key", lambda: stranger.decrypt(x)),
        ("another secret key", lambda: evaluator.apply(abs, stranger.encrypt([1], GRID))),
        ("takes the keys", lambda: lut.Evaluator(key)),
        ("9 to 15", lambda: lut.SecretKey(insecure_log_degree=16)),
    ]:
        with pytest.raises(InputError, match=message):
            call()
