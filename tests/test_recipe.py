"""A recipe is data: any sound one runs, no other loads, and the release's keeps its keys."""

import hashlib
import json
import shutil
from dataclasses import asdict, fields, replace
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
from format_one import full_size_steps
from support import TOY_LOG_DEGREE, run_encrypted

from fheformer import Client, EvaluationKeys, FHEModel, Request, Server, _native
from fheformer.convert.recipes import COARSE, FINE, MEDIUM, choose_recipe
from fheformer.convert.schedule.planner import chains
from fheformer.errors import FormatError, RecipeError
from fheformer.ir.first_rules import first_digits, first_recipe, first_stages
from fheformer.ir.native import compile_program, native_parameters
from fheformer.ir.program import Code, Instruction, Program
from fheformer.ir.recipe import DftStage, Recipe
from fheformer.runtime.simulator import Simulator
from fheformer.storage import container
from fheformer.storage.model_files import ServerModel
from fheformer.storage.recipes import recipe_hash
from fheformer.storage.upgrades import upgraded_fields

STORED = Path(__file__).with_name("stored") / "1-large-requests"
FILES = {
    "client/client.fhe": "client model",
    "server/server.fhe": "server model",
    "evaluation.keys": "evaluation keys",
}
SECURE = choose_recipe(16, 14, 40)


def another_recipe(log_degree, levels, *rest):
    """It departs from the converter's in every field but the ring's."""
    first, spare = (choose_recipe(log_degree, n, *rest) for n in (levels, levels + 1))
    low, special = spare.low, first.special[:6]
    return replace(
        first,
        low=low,
        special=special,
        base_primes=4,
        base_specials=4,
        digits=first_digits(low + first.high, special[:5]),
        response_degree=256,
        sparse_weight=36,
        message_ratio=1024.0,
        eval_mod_range=14.5,
        eval_mod_degree=29,
        doublings=2,
        lowering=first_stages(log_degree, 3),
        raising=(DftStage(3, 3, (1, 2, 3)), *first_stages(log_degree - 3, 3)),
        trims_keys=False,
    )


def rewrite(path, kind, change):
    with container.read(path, kind) as (header, stream):
        blobs = list(stream)
    change(upgraded_fields(header, blobs))
    container.write(path, header, list(map(len, blobs)), blobs)


def test_two_recipes_answer_in_turn_in_one_process(toy_checkpoint, toy_model, toy_sides, tmp_path):
    with mock.patch("fheformer.convert.schedule.planner.choose_recipe", another_recipe):
        options = {"max_length": 4, "insecure_log_degree": TOY_LOG_DEGREE}
        converted = FHEModel.from_pretrained(toy_checkpoint, **options)
    converted.save_pretrained(tmp_path)
    client = Client.from_pretrained(tmp_path, allow_insecure=True)
    client.generate_keys(progress=False).save(tmp_path / "keys")
    server = Server.from_pretrained(tmp_path, tmp_path / "keys")
    assert (client.info.recipe.eval_mod_range, server.info.recipe.base_primes) == (14.5, 4)
    ours, plain = (converted, client, server), toy_model.reference("good film")
    for model, client, server in (ours, (toy_model, *toy_sides), ours):
        found = client.decrypt(server.evaluate(client.encrypt("good film"), progress=False))
        np.testing.assert_allclose(found.logits, plain, atol=0.05)
        np.testing.assert_allclose(found.logits, model.simulate("good film").logits, atol=2e-3)


@pytest.mark.parametrize("choose", [choose_recipe, another_recipe])
def test_the_simulator_bends_and_blurs_as_each_recipe_does(choose):
    step = Instruction(Code.BOOTSTRAP, [0], [1], {"period": 1024, "bound": 1.0})
    program = Program(choose(11, 2, 40, True, True), 1024, [0], [step], [1])
    wide = np.linspace(-1000, 1000, 1024)[None, None]
    real = run_encrypted(program, wide[0])[0]
    np.testing.assert_allclose(Simulator(program).run(wide)[0, 0], real, atol=0.01)
    inputs = np.random.default_rng(0).uniform(-1, 1, (1, 1, 1024))
    exact, noisy = (Simulator(program, noise).run(inputs)[0, 0] for noise in (False, True))
    assert 0.5 < (run_encrypted(program, inputs[0])[0] - exact).std() / (noisy - exact).std() < 2


def test_every_field_changes_the_hash_and_keeps_keys_apart(tmp_path):
    first, other = (choose(11, 2, 40, True, True) for choose in (choose_recipe, another_recipe))
    other = replace(other, log_degree=12, high=first.high[::-1], insecure=False)
    changed = [replace(first, **{f.name: getattr(other, f.name)}) for f in fields(Recipe)]
    assert len(set(map(recipe_hash, [first, *changed]))) == len(changed) + 1

    keys = shutil.copy(STORED / "evaluation.keys", tmp_path)
    rewrite(keys, "evaluation keys", lambda found: found["recipe"].update(message_ratio=512))
    with pytest.raises(FormatError, match="do not fit this model"):
        Server.from_pretrained(STORED, keys)


LONG = choose_recipe(16, 30, 40, insecure=True)
SHORT = choose_recipe(14, 1, 40, bootstraps=False)
REFUSED = {
    "sparse secret is too weak: a weight": {"sparse_weight": 31},
    "response secret is too weak": {"response_degree": 2048},
    "main secret is too weak": {**asdict(LONG), "insecure": False},
    "sparse secret is too weak: a 88-bit": {**asdict(SHORT), "high": SHORT.special[2:3]}
    | {"special": SHORT.special[:2]},
    "does not cover a sparse secret of weight 32": {"eval_mod_range": 12.4},
    "does not cover a sparse secret of weight 64": {"sparse_weight": 64},
    "too small for eval_mod_range": {"eval_mod_range": 25.5},
    "high primes are too few": {"doublings": 4},
    "EvalMod's primes differ": {"doublings": 4, "raising": asdict(SECURE)["lowering"]},
    "base primes are too few": {"base_primes": 2},
    "do not span the slots": {"raising": asdict(SECURE)["raising"][:-1]},
    "baby steps must be": {"lowering": [asdict(DftStage(5, 0, (1,) * 5))] * 3},
    "last_baby_steps for each": {"lowering": [asdict(DftStage(5, 8, (2,)))] * 3},
    "do not add up": {"digits": SECURE.digits[:-1]},
    "digit is too large": {"digits": [len(SECURE.low + SECURE.high)]},
    "too large for base_specials": {"base_specials": 2},
    "is repeated": {"high": SECURE.high[:1] * 12},
    "is not a prime": {"special": [*SECURE.special[:-1], 2**47 + 1]},
    "not a power of two": {"response_degree": 5000},
    "message_ratio must be": {"message_ratio": 0},
    "log_degree must be": {"log_degree": 2**40},
    "its doublings is malformed": {"doublings": -1},
    "its insecure is malformed": {"insecure": "no"},
    "unknown or malformed": {"grafted": True},
}


@pytest.mark.parametrize("rule", REFUSED)
def test_client_and_server_refuse_a_recipe_by_the_rule_that_it_breaks(rule, tmp_path):
    folder, recipe = shutil.copytree(STORED, tmp_path / "a"), asdict(SECURE) | REFUSED[rule]
    for name, kind in FILES.items():
        rewrite(folder / name, kind, lambda found: found.get("info", found).update(recipe=recipe))
    for load in (
        lambda: Client.from_pretrained(folder, allow_insecure=True),
        lambda: Server.from_pretrained(folder, STORED / "evaluation.keys"),
        lambda: Server.from_pretrained(STORED, folder / "evaluation.keys"),
        lambda: EvaluationKeys.load(folder / "evaluation.keys"),
    ):
        with pytest.raises(RecipeError, match=rule):
            load()


@pytest.mark.parametrize("precision", [COARSE, MEDIUM, FINE])
def test_a_bootstrap_fails_less_than_once_in_2_to_the_128(precision):
    for recipe in (costs.recipe for costs in chains(None, precision)):
        assert native_parameters(recipe).log_failure < -128
    narrow = native_parameters(replace(recipe, eval_mod_range=12.5))
    assert narrow.log_failure == pytest.approx(-43, abs=0.5)


def test_a_model_must_list_the_keys_that_its_splits_need(tmp_path):
    def split(found):
        steps = found["content"]["stages"]["layers"]["instructions"]
        attrs = next(step[3] for step in steps if step[0] == "dense")
        attrs["giant_step"] = 100

    folder = shutil.copytree(STORED, tmp_path / "a")
    rewrite(folder / "server/server.fhe", "server model", split)
    with pytest.raises(FormatError, match="needs keys that it does not list"):
        ServerModel.load(folder)


def test_upgraded_keys_are_saved_whole_and_still_fit(tmp_path):
    EvaluationKeys.load(STORED / "evaluation.keys").save(tmp_path / "keys")
    with container.outline(tmp_path / "keys", "evaluation keys") as found:
        assert found.header.version == 2
        assert found.header.fields["recipe"].keys() == {field.name for field in fields(Recipe)}
        assert found.header.parameter_hash == Request.load(STORED / "request").parameter_hash
    server = Server.from_pretrained(STORED, tmp_path / "keys")
    assert server.evaluate(Request.load(STORED / "request"), progress=False).inputs == 1


def test_format_1_tells_a_multi_label_model_by_its_scores():
    for scores, several in (("softmax", False), ("sigmoid", True)):
        with container.outline(STORED / "client/client.fhe", "client model") as (header, *_):
            header.fields["info"]["score_function"] = scores
        assert upgraded_fields(header)["info"]["multi_label"] is several


# From the release: a chain's levels, its hash, and a digest and the bytes of the steps' keys.
PINNED = [
    (10, "095f7bfb9e20f1083d232f236dfd0574", "a8688c3fcf23c5b5", 20_188_498_768),
    (12, "764bdc1f8a402773b68070e7140af83e", "aa8d96bdeb68b327", 21_186_480_976),
    (14, "8fd6e92cc49233d0fc14c46378b0ae9c", "0a4d1e98754df927", 22_184_463_184),
    (16, "c1b373d8444f08387f6b3fa4a6df7e41", "a8688c3fcf23c5b5", 23_684_025_168),
    (18, "c66ddeebb8a9d44da0d44ffd643c30bd", "b33e2625b5547305", 27_348_536_144),
]


def release_recipe(levels):
    """As version 0.1 chose it; the hashes in PINNED hold this to that."""
    primes, specials = [], {10: 8, 12: 9, 14: 10, 16: 8, 18: 6}[levels]
    for bits in [40, 47, 47, *[40] * levels, *[50] * 8, *[43] * 4, *[48] * specials]:
        primes.append(_native.ntt_prime(bits, 16, primes))
    low, high, special = primes[: 3 + levels], primes[3 + levels : -specials], primes[-specials:]
    return first_recipe(16, low, high, special, False)


@pytest.mark.parametrize(("levels", "name", "digest", "size"), PINNED)
def test_full_size_programs_of_the_release_need_the_releases_keys(levels, name, digest, size):
    chosen, steps, blobs, stored = release_recipe(levels), list(full_size_steps()), [], []
    for op, inputs, outputs, attrs, _ in steps:
        stored.append([op, range(inputs), range(outputs), references := dict(attrs)])
        for key in attrs.keys() & {"weights", "terms"}:
            references[key] = {"$blob": len(blobs), "shape": attrs[key].shape}
            blobs.append(attrs[key].data)
    chain = {key: getattr(chosen, key) for key in ("log_degree", "low", "high", "special")}
    info = {"parameters": {**chain, "insecure": False}, "score_function": "none"}
    tree = {"info": info, "content": {"instructions": stored, "record": {}}}
    upgraded_fields(container.Header("server model", name, fields=tree, version=1), blobs)
    assert (info["recipe"], recipe_hash(chosen)) == (asdict(chosen), name)

    specs = []
    for (op, inputs, outputs, attrs, level), (*_, upgraded) in zip(steps, stored, strict=True):
        registers = [*range(inputs)], [*range(inputs, inputs + outputs)]
        step = Instruction(Code(op), *registers, upgraded | attrs, level)
        program = Program(chosen, chosen.slots, [level + 1] * inputs, [step], [])
        specs.append(compile_program(program).key_specs())
    assert hashlib.sha256(json.dumps(specs).encode()).hexdigest()[:16] == digest
    assert sum(map(native_parameters(chosen).key_bytes, (x for s in specs for x in s))) == size
