"""One-step distillation, from a teacher's network to one with BPMax and Batch LayerNorm."""

from __future__ import annotations

from functools import partial

import numpy as np
import torch

from fheformer.convert.rewrite import narrow_to_first_token
from fheformer.distill import pruning
from fheformer.distill.augment import Renamer, with_swaps
from fheformer.distill.batches import Batch, Texts
from fheformer.distill.loop import Job
from fheformer.distill.losses import prediction_loss, range_loss, state_loss
from fheformer.distill.modules import FixedDenominator
from fheformer.distill.network import Network
from fheformer.distill.warm_start import warm_start
from fheformer.inputs.embedder import Embedder
from fheformer.ir.graph import Graph, Op
from fheformer.system.progress import progress_bar

_BPMAX = {"power": 5, "offset": 5.0}  # the paper's p and c
_WORST_LOSS = 10.0  # for one text
_VARIANCE_TEXTS = 64  # the fewest that set the scale of the prediction loss
_PRUNING_TOKENS, _WARM_TOKENS, _WARM_BATCH_TOKENS = 20_000, 32_000, 768


class Lesson:
    """A teacher, its student with the share `keep` of its heads and features, and their texts."""

    def __init__(
        self, embedder: Embedder, graph: Graph, texts: Texts, rows: np.ndarray, keep: float
    ) -> None:
        graph, self.texts, self._rows = narrow_to_first_token(graph), texts, rows
        self.teacher = Network.from_graph(embedder, graph, None).to(texts.device)
        self.teacher.eval().requires_grad_(False)
        self._kept = pruning.choose(self.teacher, self._sample(_PRUNING_TOKENS), keep)
        self.student = Network.from_graph(embedder, pruning.prune(graph, self._kept), _BPMAX)
        # Words that the texts lack would be left behind by a table that moved.
        self.student.to(texts.device).embeddings.get_parameter("words").requires_grad_(False)
        self._rename = Renamer(texts.counts())
        self._heads = [
            self._kept.heads.get(number, slice(None))
            for number, step in enumerate(self.teacher.steps)
            if step.op is Op.ATTENTION
        ]

    def job(self, held_out: np.ndarray, progress: bool) -> Job:
        batches = list(map(self.texts.take, self.texts.ordered(held_out)))
        outputs = [self.teacher(**batch) for batch in batches]
        extra = self._rows[: max(_VARIANCE_TEXTS - len(held_out), 0)]
        others = [self.teacher(**self.texts.take(extra))] if len(extra) else []
        rows = torch.cat([x.flatten(0, -2) for x in outputs + others])
        variance = float(rows.var(dim=0, correction=0).mean() + 1e-3 * rows.square().mean()) + 1e-9

        def quality() -> float:
            losses = [
                prediction_loss(self.student(**batch), x, batch["attention_mask"] != 0, variance)
                for batch, x in zip(batches, outputs, strict=True)
            ]
            return -float(torch.cat(losses).nan_to_num(_WORST_LOSS).clamp(max=_WORST_LOSS).mean())

        def start() -> None:
            sample = self._sample(_WARM_TOKENS)
            with progress_bar("Fitting", [1] * len(self.student.steps), progress) as advance:
                warm_start(self.student, self.teacher, self._kept, sample, advance)

        loss = partial(self._loss, variance=variance)
        return Job("Distilling", self.student, self.texts, self._rows, loss, quality, start)

    def kept(self) -> dict[str, list[int]]:
        """Return how many heads and activations the student has, each beside its teacher's."""
        steps = (self.student.steps, self.teacher.steps)
        return {
            "heads": [sum(step.settings.get("heads", 0) for step in one) for one in steps],
            "activations": [sum(s.width for s in one if s.op is Op.ACTIVATION) for one in steps],
        }

    def _sample(self, tokens: int) -> list[Batch]:
        batches = self.texts.ordered(self.texts.first(self._rows, tokens), _WARM_BATCH_TOKENS)
        order = np.random.default_rng(0).permutation(len(batches))
        return [self.texts.take(batches[number]) for number in order]

    def _loss(self, rows: np.ndarray, epoch: int, variance: float) -> torch.Tensor:
        for module in self.student.modules():
            if isinstance(module, FixedDenominator):
                module.frozen = True  # as the warm start left it, which a resumed run skips
        batch = self.texts.take(rows)
        batch = with_swaps(self._rename(batch) if epoch else batch)
        keep = batch["attention_mask"] != 0
        wanted, theirs = self.teacher.run(batch)
        theirs["attention"] = [
            x[:, heads] for x, heads in zip(theirs["attention"], self._heads, strict=True)
        ]
        found, ours = self.student.run(batch)
        predictions = prediction_loss(found, wanted, keep, variance).mean()
        return predictions + state_loss(ours, theirs, keep) + range_loss(ours, keep)
