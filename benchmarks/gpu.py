"""Time a GPU's primitives and three models' programs, and write each kernel's share.

The models have their checkpoints' shapes, weights from a seed, and ranges like real ones, so this
needs no network. Their keys and ciphertexts are arbitrary words, on which no kernel's time depends.
"""

from __future__ import annotations

import argparse
import json
import tempfile
from pathlib import Path
from typing import Any

from transformers import BertConfig, DistilBertConfig

from fheformer.bench.primitives import PRIMITIVES
from fheformer.convert.checkpoint.stand_in import stand_in
from fheformer.convert.options import ConversionOptions
from fheformer.convert.prediction import plan_with_invented_ranges
from fheformer.ir.native import choose_threads
from fheformer.runtime.devices.choice import Device, choose_device
from fheformer.runtime.devices.rehearsal import rehearse, summed

_NARROW = {"hidden_size": 128, "num_attention_heads": 2, "intermediate_size": 512}
MODELS = {
    "two-layer": (BertConfig(num_hidden_layers=2, **_NARROW), 32),
    "distilbert": (DistilBertConfig(), 32),
    "bert-base": (BertConfig(), 128),
}


def time_model(name: str, device: Device, threads: int) -> dict[str, Any]:
    assert device.gpu is not None
    config, tokens = MODELS[name]
    with tempfile.TemporaryDirectory() as folder:
        config.save_pretrained(folder)
        model = stand_in(folder, "text-classification", None, all_layers=True)
    plan = plan_with_invented_ranges(model, ConversionOptions(max_length=tokens)).plan
    (first, warm), *_ = rehearse([plan.program] * 2, threads, device.gpu)
    (_, host_alone), *_ = rehearse([plan.program] * 2, threads)
    device.gpu.set_timed(True)
    (profile,), *_ = rehearse([plan.program], threads, device.gpu)
    device.gpu.set_timed(False)
    return {
        **summed(warm),
        "seconds": warm["host_seconds"],
        "first_seconds": first["host_seconds"],
        "host_seconds": host_alone["host_seconds"],
        "bootstraps": plan.forecast.bootstraps,
        "kernels": profile["kernels"],
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("profile", type=Path, help="the JSON file to write")
    parser.add_argument("--device", choices=("cuda", "opencl"), default="cuda")
    parser.add_argument("--models", nargs="*", choices=MODELS, default=list(MODELS))
    options, threads = parser.parse_args(), choose_threads(None)
    device = choose_device(options.device, threads)
    report = dict(device.facts)
    for name in ("rotate", "multiply", "bootstrap", *options.models):
        row = time_model(name, device, threads) if name in MODELS else PRIMITIVES[name](1, device)
        report[name] = row
        options.profile.write_text(json.dumps(report, indent=1))  # in case the time runs out
        print(f"{name:<12}{row['seconds']:10.4f} s", flush=True)
        for kernel, each in row.get("kernels", {}).items():
            rate = each["bytes"] / max(each["seconds"], 1e-9) / 1e9
            work = f"{each['launches']:9} launches{rate:8.0f} GB/s"
            print(f"  {kernel:<12}{each['seconds']:8.3f} s{work}")


if __name__ == "__main__":
    main()
