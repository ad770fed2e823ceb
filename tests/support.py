"""What several test files share."""

import subprocess
import sys

from fheformer import _native
from fheformer.runtime.native import compile_program, make_context

TOY_LOG_DEGREE = 10
TEXTS = ["a gripping film", "", ("how do vaccines work", "vaccines train the immune system")]


def python(*arguments, **options):
    command = [sys.executable, *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, timeout=1200, **options)


def run_encrypted(program, inputs):
    """Return the decrypted output slots of a program, for one input's slots."""
    context, compiled = make_context(program.parameters, 2), compile_program(program)
    secret = _native.SecretKey(context)
    executor = _native.Executor(context, compiled, secret.make_keys(compiled.key_specs()))
    outputs, _, _ = executor.run(list(map(secret.encrypt, inputs, program.input_levels)))
    return [secret.decrypt(output, 0, program.slots) for output in outputs]
