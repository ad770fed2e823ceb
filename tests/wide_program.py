"""A program with far more live ciphertexts than any one instruction needs, which runs at once."""

from dataclasses import replace

import numpy as np

from fheformer import Request, _native
from fheformer.convert.recipes import choose_recipe
from fheformer.ir.native import make_context, native_parameters
from fheformer.ir.program import Code, Instruction, Program
from fheformer.ir.stages import Stages
from fheformer.storage.keys import EvaluationKeys
from fheformer.storage.model_files import ServerModel

LAYERS, LEVEL = 3, 12


def write_wide(folder, info, width=400, batches=1):
    """Write server.fhe, keys and request. Each layer sums pairs of the last one's registers."""
    recipe = choose_recipe(11, LEVEL, 40, bootstraps=False, insecure=True)
    parameters = native_parameters(recipe)
    random, steps = np.random.default_rng(0), []

    def emit(op, inputs, path, **attrs):
        steps.append(Instruction(op, inputs, [len(steps) + 1], attrs, LEVEL, path, 1.0, 1.0))
        return len(steps)

    row = [emit(Code.ADD_PLAIN, [0], "", constant=np.array([[k / width]])) for k in range(width)]
    kept = row[:2]  # outputs that wait from the start
    for layer in range(LAYERS):
        pairs = zip(row, random.permutation(row).tolist(), strict=True)
        row = [emit(Code.ADD, list(pair), f"layer.{layer}.sum") for pair in pairs]
    total = row[0]
    for register in row[1:]:
        total = emit(Code.ADD, [total, register], "head")
    program = Program(recipe, 1, [LEVEL], steps, [total, *kept, total, 0])

    secret = _native.SecretKey(make_context(recipe, 1))
    turn = Instruction(Code.ROTATE, [0], [1], {"steps": 1})  # a model has at least one key
    specs = _native.Program(parameters, [0], [turn], []).key_specs()
    groups = [[secret.encrypt(random.uniform(size=1), LEVEL)] for _ in range(batches)]
    forecast = replace(
        info.forecast,
        key_specs=specs,
        key_memory_bytes=8 * parameters.degree * parameters.key_limbs(specs[0]),
        request_bytes=len(groups[0][0]),
        response_bytes=len(program.outputs) * parameters.ciphertext_bytes(2, False),
        table_bytes=0,
    )
    info = replace(info, recipe=recipe, forecast=forecast, batch_size=1)
    ServerModel(info, Stages.in_a_row(layers=program)).save(folder)
    EvaluationKeys(secret.make_keys(specs), recipe, "key").save(folder / "keys")
    Request(info.parameter_hash, "key", info.model_id, groups).save(folder / "request")
    return folder
