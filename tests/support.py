"""What several test files share."""

import subprocess
import sys
from types import SimpleNamespace
from unittest import mock

from fheformer import _native
from fheformer.ir.native import compile_program, make_context
from fheformer.ir.program import Code
from fheformer.runtime.transport import seal, unseal

TOY_LOG_DEGREE = 10
TEXTS = ["a gripping film", "", ("how do vaccines work", "vaccines train the immune system")]


def python(*arguments, **options):
    command = [sys.executable, *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, timeout=1200, **options)


def without_built_in_texts():
    """Within this, a test's own texts set the ranges, so that it knows where they end."""
    return mock.patch("fheformer.convert.calibration.builtin_texts", return_value=[])


def run_encrypted(program, inputs):
    """Return the decrypted output slots of a program, for one input's slots."""
    context, compiled = make_context(program.recipe, 2), compile_program(program)
    secret = _native.SecretKey(context)
    executor = _native.Executor(context, compiled, secret.make_keys(compiled.key_specs()))
    shrinks = [step.attrs for step in program.instructions if step.op is Code.SHRINK]
    wiring = SimpleNamespace(
        slots=program.slots,
        levels=program.input_levels,
        packet_bounds=program.packet_bounds,
        decides=False,
        shapes=[(attrs["period"], attrs["bound"]) for attrs in shrinks],
    )
    outputs, *_ = executor.run(seal(secret, wiring, inputs, 1 << program.recipe.log_degree))
    if shrinks:
        return unseal(secret, wiring, outputs)
    return [secret.decrypt(output, 0, program.slots) for output in outputs]
