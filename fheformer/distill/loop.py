"""The training loop, which keeps the best weights and takes up where a killed run stopped."""

from __future__ import annotations

import json
import math
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import safetensors
import safetensors.torch
import torch

from fheformer.distill.batches import Texts
from fheformer.errors import ConversionError, InputError
from fheformer.storage.container import atomic_file
from fheformer.system.progress import progress_bar

_WARM_UP = 0.06
_CHECKS = 8  # of the held-out texts, in a run
_SAVE_SECONDS = 120.0


@dataclass(frozen=True)
class Schedule:
    epochs: int
    batch_size: int
    learning_rate: float
    seed: int


@dataclass
class Job:
    title: str
    model: torch.nn.Module
    texts: Texts
    rows: np.ndarray  # those to train on
    loss: Callable[[np.ndarray, int], torch.Tensor]  # of a batch's rows, in an epoch
    quality: Callable[[], float]  # on held-out texts; higher is better
    start: Callable[[], None] = lambda: None  # prepares the model, unless the run is resumed


def choose_device() -> torch.device:
    return torch.device("cuda" if torch.cuda.is_available() else "cpu")


def has_bfloat16(device: torch.device) -> bool:
    """Say whether the hardware multiplies bfloat16, which is slower than float32 if emulated."""
    if device.type == "cuda":
        return bool(torch.cuda.is_bf16_supported(including_emulation=False))
    probes = ("_is_avx512_bf16_supported", "_is_amx_tile_supported")
    return any(getattr(torch.cpu, name, bool)() for name in probes)


def train(job: Job, schedule: Schedule, saved: Path, identity: str, progress: bool) -> float:
    """Leave the best weights in the model, and return their quality.

    The run's state goes to the file `saved` every few minutes. `identity` tells this run's file
    from another's.
    """
    model, batches = job.model, job.texts.shuffled(job.rows, schedule.batch_size, (0,))
    per_epoch, device = len(batches), job.texts.device
    steps, state = per_epoch * schedule.epochs, _State(model, saved, identity)
    if not saved.exists():
        torch.manual_seed(schedule.seed)
        job.start()
    lowered, last_save = has_bfloat16(device), time.monotonic()
    with progress_bar(job.title, [1] * (steps - state.step), progress) as advance:
        for done, step in enumerate(range(state.step, steps), 1):
            epoch, place = divmod(step, per_epoch)
            if not place or done == 1:
                batches = job.texts.shuffled(job.rows, schedule.batch_size, (schedule.seed, epoch))
            torch.manual_seed(schedule.seed << 32 | step)  # a resumed run then draws the same
            model.train()
            with torch.autocast(device.type, torch.bfloat16, enabled=lowered):
                loss = job.loss(batches[place], epoch)
            rate = min((step + 1) / (_WARM_UP * steps), 1.0) * (1 - step / steps)
            state.descend(loss, schedule.learning_rate * rate)

            if (step + 1) * _CHECKS // steps > step * _CHECKS // steps:
                with torch.no_grad():
                    model.eval()
                    state.offer(job.quality())
            if time.monotonic() - last_save >= _SAVE_SECONDS or step + 1 == steps:
                state.save()
                last_save = time.monotonic()
            advance(done)
    if not state.best:
        raise ConversionError(f"{job.title} diverged: try again with a lower `learning_rate`")
    model.load_state_dict(state.best)
    model.eval()
    return state.quality


class _State:
    def __init__(self, model: torch.nn.Module, path: Path, identity: str) -> None:
        self._model, self._path, self._identity = model, path, identity
        self._optimizer = torch.optim.Adam(model.parameters(), betas=(0.9, 0.98), fused=True)
        self.step, self.quality = 0, -math.inf
        self.best: dict[str, torch.Tensor] = {}
        if path.exists():
            self._load()

    def descend(self, loss: torch.Tensor, rate: float) -> None:
        self._optimizer.zero_grad()
        loss.backward()
        self._optimizer.param_groups[0]["lr"] = rate
        if torch.nn.utils.clip_grad_norm_(self._model.parameters(), 1.0).isfinite():
            self._optimizer.step()
        self.step += 1

    def offer(self, quality: float) -> None:
        if math.isfinite(quality) and quality >= self.quality:
            self.quality = quality
            self.best = {
                name: x.to("cpu", copy=True) for name, x in self._model.state_dict().items()
            }

    def save(self) -> None:
        groups = {"model": self._model.state_dict(), "best": self.best}
        groups.update({str(n): x for n, x in self._optimizer.state_dict()["state"].items()})
        tensors = {
            f"{group}/{name}": x.to("cpu", copy=True).contiguous()
            for group, members in groups.items()
            for name, x in members.items()
        }
        fields = {"identity": self._identity, "place": json.dumps([self.step, self.quality])}
        with atomic_file(self._path) as stream:
            stream.write(safetensors.torch.save(tensors, fields))

    def _load(self) -> None:
        groups: dict[str, dict[str, torch.Tensor]] = {"best": {}}
        remedy = "delete it to start again, or choose another `output`"
        try:
            with safetensors.safe_open(self._path, "pt") as file:
                fields = file.metadata() or {}
                if fields.get("identity") != self._identity:
                    raise InputError(
                        f"{self._path} is from a run with another model, data or settings: {remedy}"
                    )
                for key in file.keys():  # noqa: SIM118 - not a mapping
                    group, name = key.split("/")
                    groups.setdefault(group, {})[name] = file.get_tensor(key)
        except (safetensors.SafetensorError, OSError) as error:
            raise InputError(f"{self._path} is damaged ({error}): {remedy}") from error
        self.step, self.quality = json.loads(fields["place"])
        self._model.load_state_dict(groups.pop("model"))
        self.best = groups.pop("best")
        moments = {int(number): tensors for number, tensors in groups.items()}
        self._optimizer.load_state_dict({**self._optimizer.state_dict(), "state": moments})
