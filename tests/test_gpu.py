"""A GPU gives the CPU's very bytes. Without one, these run its kernels on PoCL."""

import json
import os
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from gpus import DEVICE, opened
from random_programs import random_case
from support import TEXTS, TOY_LOG_DEGREE, python
from tiny_models import make_checkpoint, make_decoder

from fheformer import Client, FHEModel, Server, _native, commands
from fheformer.convert.recipes import choose_recipe
from fheformer.errors import InputError
from fheformer.ir.native import choose_kernel, compile_program, make_context
from fheformer.ir.program import Code, Instruction, Program
from fheformer.storage.messages import Turn

TOY = {"insecure_log_degree": TOY_LOG_DEGREE}


@pytest.fixture(scope="module")
def gpu():
    return opened().gpu


@pytest.fixture(scope="module")
def checkpoint(tmp_path_factory):
    return make_checkpoint(tmp_path_factory.mktemp("plain"), num_labels=3, num_hidden_layers=1)


@pytest.fixture(scope="module")
def model(checkpoint):
    return FHEModel.from_pretrained(checkpoint, max_length=8, **TOY)


@pytest.fixture(scope="module")
def folder(model, tmp_path_factory):
    model.save_pretrained(path := tmp_path_factory.mktemp("converted"))
    return path


def both_servers(model):
    client = Client(model.client_half, allow_insecure=True)
    keys = client.generate_keys(progress=False)
    return client, *(Server(model.server_half, keys, device=kind) for kind in ("cpu", DEVICE))


def assert_same_response(request, cpu, device):
    response = device.evaluate(request, progress=False)
    assert device.device.kind == DEVICE
    assert response.ciphertexts == cpu.evaluate(request, progress=False).ciphertexts
    return response


def assert_same_outputs(gpu, program, slots):
    compiled = compile_program(program)
    contexts = [make_context(program.recipe, 2, each) for each in (None, gpu)]
    secret = _native.SecretKey(contexts[0])
    keys = secret.make_keys(compiled.key_specs())
    request = [secret.encrypt(*each) for each in zip(slots, program.input_levels, strict=True)]
    theirs, ours = (_native.Executor(each, compiled, keys).run(request)[0] for each in contexts)
    assert ours == theirs


@pytest.mark.parametrize("log_degree", [10, 12, 13, 14, 15, 17])
def test_every_kernel_gives_the_cpus_bits_in_every_ring(gpu, log_degree):
    gpu.take_counts()
    gpu.self_test(choose_kernel(), 2, log_degree)
    assert all(row["launches"] for row in gpu.take_counts()["kernels"].values())


@pytest.mark.parametrize("seed", [4, 12, 28])
def test_random_programs(gpu, seed):
    program, _, slots, _ = random_case(seed)
    assert_same_outputs(gpu, program, slots[0] if slots.ndim == 3 else slots)


def test_sums_too_long_for_one_reduction_and_weights_too_large_for_a_word(gpu):
    recipe, random = choose_recipe(TOY_LOG_DEGREE, 1, 40, False, True), np.random.default_rng(0)
    terms = {"terms": np.zeros((9000, 3), np.int64), "diagonals": random.normal(size=(9000, 2))}
    dense = {"columns": 4, "cyclic": False, "folded": False, "giant_step": 0}
    weights = (1e12 * random.normal(size=(4, 4))).astype(np.float32)
    steps = [
        Instruction(Code.MULTIPLY, [0] * 9000, [1], {}, 0),
        Instruction(Code.TRANSFORM, [0], [2], {**terms, "giant_step": 0}, 0),
        Instruction(Code.DENSE, [0], [3], {**dense, "weights": weights}, 0),
    ]
    program = Program(recipe, recipe.slots, [1], steps, [1, 2, 3])
    assert_same_outputs(gpu, program, random.uniform(-1, 1, (1, recipe.slots)))


def test_a_model_that_bootstraps_and_what_inspect_counts_of_it(gpu, model, folder):
    assert model.info.forecast.bootstraps > 3
    client, cpu, device = both_servers(model)
    request = client.encrypt(TEXTS[0])
    response = assert_same_response(request, cpu, device)
    np.testing.assert_allclose(
        client.decrypt(response).logits, model.reference(TEXTS[0]), atol=0.05
    )

    gpu.take_counts()
    assert device.evaluate(request, progress=False).ciphertexts == response.ciphertexts
    real, counted = gpu.take_counts(), commands.inspect(folder, device="cuda")["gpu"]["evaluate"]
    assert real["kernels"] == counted["kernels"]
    assert real["kernels"]["expand"]["launches"] == 0  # the keys stayed there
    assert real["copies"] < counted["launches"] / 50  # and nothing waited between instructions


@pytest.mark.parametrize(
    "options",
    [
        {"batch_size": 16},
        {"output_type": "label", "embeddings": "server"},
        {"activation": "lut", "large_requests": True, "tolerance": 0.25},
    ],
    ids=lambda options: next(iter(options)),
)
def test_batches_and_the_schemes_that_stay_on_the_cpu(gpu, checkpoint, options):
    model = FHEModel.from_pretrained(checkpoint, max_length=4, **options, **TOY)
    client, cpu, device = both_servers(model)
    assert_same_response(client.encrypt(["good", "bad"][: model.info.batch_size]), cpu, device)


def test_a_decoders_prompt_and_its_next_token(gpu, tmp_path):
    source = make_decoder(tmp_path, "gpt2", num_hidden_layers=1)
    model = FHEModel.from_pretrained(source, max_length=4, **TOY)
    client, cpu, device = both_servers(model)
    for number in (0, 1):
        turn = Turn("0" * 32, number, picks=False)
        assert_same_response(client.encrypt_turn([7, 8, 9][: 2 + number], turn, 1), cpu, device)


def test_the_cpu_finishes_what_a_gpu_began_and_threads_share_one(gpu, tmp_path):
    model = FHEModel.from_pretrained(make_checkpoint(tmp_path / "two"), max_length=4, **TOY)
    client, cpu, device = both_servers(model)
    request, keys = client.encrypt("good"), client.generate_keys(progress=False)
    expected = cpu.evaluate(request, progress=False).ciphertexts

    def stop_late(share):
        if share > 0.8:
            raise KeyboardInterrupt

    other = Server(model.server_half, keys, device=DEVICE)
    with ThreadPoolExecutor(1) as pool:
        beside = pool.submit(other.evaluate, request, progress=False)
        with pytest.raises(KeyboardInterrupt):
            device.evaluate(request, progress=stop_late, resume=tmp_path / "kept")
    assert cpu.evaluate(request, progress=False, resume=tmp_path / "kept").ciphertexts == expected
    assert cpu.last_resumed > 0.3
    found = client.decrypt(beside.result()).logits
    np.testing.assert_allclose(found, model.reference("good"), atol=0.05)


def test_run_says_where_it_ran_and_times_each_step(gpu, folder, tmp_path):
    options = {"progress": False, **TOY}
    report = commands.run(folder, ["good"], device=DEVICE, profile=tmp_path / "trace", **options)
    assert (report["device"], report["device_name"]) == (DEVICE, gpu.name)
    assert report["results"][0]["label"] == report["results"][0]["reference_label"]
    assert next(iter(report["profile"]["by_operation"])) == "bootstrap"
    assert commands.run(folder, ["good"], device="cpu", **options)["device"] == "cpu"


def test_a_model_that_does_not_fit_is_refused_with_its_size(gpu, secure_folder):
    needed = commands.inspect(secure_folder, device=DEVICE)["gpu"]["memory_bytes"]
    arguments = ["run", secure_folder, "--text=a", "--device", DEVICE]
    done = python("-m", "fheformer", *arguments, env={**os.environ, "FHEFORMER_DEVICE_MEMORY": "1"})
    assert done.returncode == 1
    assert f"needs {needed / 2**30:.2f} GiB of its memory" in done.stderr
    assert "Making" not in done.stderr
    assert "Traceback" not in done.stderr


def test_a_forked_child_never_touches_its_parents_driver(gpu):
    script = f"""if True:
        import os
        from fheformer import _native
        from fheformer.runtime.devices.choice import choose_device, cuda_compilers
        gpu = choose_device({DEVICE!r}, 1).gpu
        first = [False if {DEVICE == "opencl"} else cuda_compilers()]
        if os.fork():
            raise SystemExit(os.wait()[1])
        for use in (gpu.capacity_bytes, lambda: _native.Gpu.{DEVICE}(*first, 1 << 30)):
            try:
                use()
            except _native.DeviceFault as fault:
                print(fault)
    """
    done = python("-c", script)
    assert (done.returncode, done.stdout.count("spawn the process")) == (0, 2), done.stderr


def test_mistakes_are_found_before_any_conversion(tmp_path):
    with pytest.raises(InputError, match="unknown `device` 'tpu': choose one of auto, cpu"):
        commands.run(tmp_path, ["a"], device="tpu")
    with pytest.raises(InputError, match="a GPU as `device` does not combine with `backend="):
        commands.glue("sst2", tmp_path, device="cuda")
    with pytest.raises(InputError, match="`device` goes with a model"):
        commands.generate("http://127.0.0.1:9", "a", device="cuda")
    hidden = {**os.environ, "CUDA_VISIBLE_DEVICES": "", "OCL_ICD_VENDORS": str(tmp_path)}
    for kind in ("cuda", "opencl"):
        done = python("-m", "fheformer", "run", tmp_path, "--text=a", "--device", kind, env=hidden)
        assert done.returncode == 1
        assert done.stderr.startswith(f"fheformer: error: --device {kind} cannot be used, since ")
        assert done.stderr.endswith("; or use --device cpu\n")


@pytest.mark.slow
def test_at_full_security(gpu, secure_folder):
    model = FHEModel.from_pretrained(secure_folder)
    client, cpu, device = both_servers(model)
    response = assert_same_response(client.encrypt(TEXTS[0]), cpu, device)
    np.testing.assert_allclose(
        client.decrypt(response).logits, model.reference(TEXTS[0]), atol=0.05
    )


@pytest.mark.slow
def test_the_primitives_are_timed_there(gpu):
    done = python("-m", "fheformer", "bench", "rotate", "--device", DEVICE, "--peers", "--json")
    (row,) = json.loads(done.stdout)["rows"]
    assert row["device"] == DEVICE
    assert row["worst_slot_bits"] > 20
