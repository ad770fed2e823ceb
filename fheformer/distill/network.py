"""A traced model as a PyTorch module again, so that whatever converts can also be distilled."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Mapping
from typing import Any, TypeAlias

import numpy as np
import torch
from torch import nn
from torch.nn import functional

from fheformer.convert import torch_ops
from fheformer.convert.trace.tracer import GraphModule
from fheformer.distill.batches import Batch
from fheformer.distill.modules import BatchLayerNorm, BPMax
from fheformer.errors import UnsupportedModelError
from fheformer.inputs.embedder import Embedder, EmbedderSettings
from fheformer.inputs.tokens import INPUTS, Tokens
from fheformer.ir.graph import Graph, Node, Op

# What the losses read, layer by layer: "embedding", "scores", "attention", "normalised", "hidden",
# and under "activation" each one's input.
States: TypeAlias = dict[str, list[torch.Tensor]]
# A normalised row's length, over the teacher's: the most that training passes on, and the least
# that counts as an explosion.
_LONGEST, _EXPLODED = 1.5, 3.0
_TOKENS_AT_ONCE = 4096
_FURTHEST = 1e6  # in ranges' widths; it stands for an overflow too
_UNTAUGHT = (Op.POSITIONS, Op.RELATIVE, Op.SHIFT, Op.LAST_TOKEN)


def require_teachable(graph: Graph, source: str) -> None:
    """A Network has no position, window or grouped norm, and one table of embeddings."""
    for node in graph.nodes():
        if node.op in _UNTAUGHT or node.attrs.keys() & {"visible", "cap", "groups", "total"}:
            raise UnsupportedModelError(
                f"{source} is not distilled, since {node.path} has a rotary or relative position, "
                "a window, a convolution, a norm for each head or a decoder: convert it as it is"
            )


class Network(GraphModule):
    """A teacher with the exact functions, or a student with BPMax and Batch LayerNorm.

    `structure` is plain JSON, and with the module's state it is everything.
    """

    def __init__(self, structure: Mapping[str, Any]) -> None:
        super().__init__()
        self.structure = structure
        self.embeddings = _Embeddings(structure["embedder"], structure["tables"])
        self.steps = nn.ModuleList(Step(step, structure["student"]) for step in structure["steps"])
        # By step: the least and the greatest score or input that the training texts gave it.
        self.ranges: dict[int, torch.Tensor] = {}
        self.users: list[list[int]] = [[] for _ in self.steps]
        for number, step in enumerate(self.steps):
            for source in step.inputs:
                self.users[source].append(number)

    @classmethod
    def from_graph(
        cls, embedder: Embedder, graph: Graph, student: Mapping[str, Any] | None
    ) -> Network:
        """`student` has BPMax's `power` and `offset`. None makes a teacher."""
        settings, tables = embedder.state()
        numbers = {node: number for number, node in enumerate(graph.nodes())}
        state = {f"embeddings.{name}": table for name, table in tables.items()}
        steps = []
        for node, number in numbers.items():
            arrays = {k: v for k, v in node.attrs.items() if isinstance(v, np.ndarray)}
            state.update({f"steps.{number}.{name}": array for name, array in arrays.items()})
            steps.append(
                {
                    "op": node.op.value,
                    "path": node.path,
                    "inputs": [numbers[source] for source in node.inputs],
                    "per_token": node.shape[0] > 1,
                    "width": node.shape[1],
                    "settings": {k: v for k, v in node.attrs.items() if k not in arrays},
                    "tables": _shapes(arrays),
                }
            )
        network = cls(
            {"student": student, "embedder": settings, "tables": _shapes(tables), "steps": steps}
        )
        network.load_state_dict({k: torch.tensor(v) for k, v in state.items()}, strict=False)
        return network

    @property
    def max_length(self) -> int:
        return self.embeddings.settings.max_length

    def forward(
        self,
        input_ids: torch.Tensor,
        attention_mask: torch.Tensor | None = None,
        token_type_ids: torch.Tensor | None = None,
    ) -> torch.Tensor:
        """Return [batch, outputs] or [batch, tokens, outputs]. Padding is on the right."""
        if input_ids.shape[1] > self.max_length:
            raise ValueError(
                f"this model takes {self.max_length} tokens, not {input_ids.shape[1]}: truncate "
                "the texts, or distil with a larger `max_length`"
            )
        mask = torch.ones_like(input_ids) if attention_mask is None else attention_mask
        types = torch.zeros_like(input_ids) if token_type_ids is None else token_type_ids
        return self.run(dict(zip(INPUTS, (input_ids, mask, types), strict=True)))[0]

    def run(self, batch: Batch) -> tuple[torch.Tensor, States]:
        """Return the output, and the states on the way to it."""
        values, states = self.values(self.embed(batch), batch["attention_mask"] != 0)
        output = values[-1].float()
        return output if self.steps[-1].per_token else output[:, 0], states

    def embed(self, batch: Batch) -> torch.Tensor:
        hidden = self.embeddings(batch["input_ids"], batch["token_type_ids"])
        # As under encryption, padding copies the first token. An untrained row might overflow.
        return torch.where(batch["attention_mask"][..., None] != 0, hidden, hidden[:, :1])

    def values(self, hidden: torch.Tensor, keep: torch.Tensor) -> tuple[list[torch.Tensor], States]:
        """Return every step's output."""
        states: States = defaultdict(list, embedding=[hidden])
        values: list[torch.Tensor] = []
        for step in self.steps:
            inputs = [values[number] for number in step.inputs]
            values.append(step(inputs, keep, states) if inputs else hidden)
            if step.op is Op.AFFINE and self.steps[step.inputs[0]].op is Op.NORMALIZE:
                states["hidden"].append(values[-1])
        return values, states

    def sole_user(self, number: int, op: Op) -> int | None:
        """Return the step that alone reads this one, if it is of that kind."""
        users = self.users[number]
        return users[0] if len(users) == 1 and self.steps[users[0]].op is op else None

    def has_own_projections(self, number: int) -> bool:
        """Say whether a step's inputs are all linear steps that nothing else reads."""
        sources = self.steps[number].inputs
        return all(self.steps[n].op is Op.LINEAR and self.users[n] == [number] for n in sources)

    @torch.no_grad()
    def explodes(self, tokens: Tokens) -> np.ndarray:
        return np.concatenate([_has_exploded(states) for states in self._states(tokens)])

    @torch.no_grad()
    def strays(self, tokens: Tokens) -> np.ndarray:
        found = []
        for states in self._states(tokens):
            worst = torch.zeros(len(states["embedding"][0]))
            for number, (low, high) in self._extremes(states) if self.ranges else ():
                least, most = self.ranges[number]
                beyond = torch.maximum(least - low, high - most).flatten(1).amax(dim=1)
                worst = torch.maximum(worst, beyond / ((most - least).median() + 1e-9))
            strayed = worst.nan_to_num(_FURTHEST).clamp(max=_FURTHEST).numpy()
            found.append(np.where(_has_exploded(states), 2 * _FURTHEST, strayed))
        return np.concatenate(found)

    @torch.no_grad()
    def note_ranges(self, tokens: Tokens) -> None:
        """Widen `ranges` to hold these inputs."""
        for states in self._states(tokens):
            for number, extremes in self._extremes(states):
                if number in self.ranges:
                    extremes = torch.cat([extremes, self.ranges[number][:, None]], dim=1)
                self.ranges[number] = torch.stack([extremes[0].amin(0), extremes[1].amax(0)])

    def range_shapes(self) -> dict[int, tuple[int, ...]]:
        """Return the shape of each of `ranges`: by head for scores, or else by feature."""
        return {
            number: (2, step.settings["heads"], 1, 1)
            if "heads" in step.settings
            else (2, step.width)
            for number, step in enumerate(self.steps)
            if step.op in (Op.ATTENTION, Op.ACTIVATION)
        }

    def _extremes(self, states: States) -> Iterator[tuple[int, torch.Tensor]]:
        """Yield the steps that have ranges, each with its [2, inputs, ...] extremes."""
        scores, activations = iter(states["scores"]), iter(states["activation"])
        for number in self.range_shapes():
            if self.steps[number].op is Op.ATTENTION:
                extremes = torch.stack(next(scores).flatten(2).aminmax(dim=2))[..., None, None]
            else:
                extremes = torch.stack(next(activations).aminmax(dim=1))
            yield number, extremes.float().cpu()

    def _states(self, tokens: Tokens) -> Iterator[States]:
        device = next(self.parameters()).device
        for part in tokens.batches(max(1, _TOKENS_AT_ONCE // tokens.input_ids.shape[1])):
            longest = part.attention_mask.sum(axis=1).max()
            inputs = {n: torch.tensor(getattr(part, n)[:, :longest], device=device) for n in INPUTS}
            yield self.run(inputs)[1]

    def split(self, max_length: int, tokenizer_json: str, **reading: Any) -> tuple[Embedder, Graph]:
        tables = {name: p.detach().numpy() for name, p in self.embeddings.named_parameters()}
        if "offset" in tables:
            tables["offset"] = tables["offset"][:max_length]
        settings = {**self.structure["embedder"], **reading, "max_length": max_length}
        nodes: list[Node] = []
        for step in self.steps:
            nodes.append(step.node(nodes, max_length))
        for number, seen in self.ranges.items():
            nodes[number].attrs["seen"] = seen.double().numpy()
        return Embedder.from_state(settings, tables, tokenizer_json), Graph(nodes[-1], max_length)


class _Tables(nn.Module):
    def __init__(self, shapes: Mapping[str, list[int]]) -> None:
        super().__init__()
        for name, shape in shapes.items():
            self.register_parameter(name, nn.Parameter(torch.empty(shape)))


class _Embeddings(_Tables):
    """What an Embedder computes."""

    def __init__(self, settings: Mapping[str, Any], shapes: Mapping[str, list[int]]) -> None:
        super().__init__(shapes)
        self.settings = EmbedderSettings(**settings)

    def forward(self, ids: torch.Tensor, types: torch.Tensor) -> torch.Tensor:
        tables, settings = self._parameters, self.settings
        x = functional.embedding(ids, tables["words"])
        if "token_types" in tables:
            x = x + functional.embedding(types, tables["token_types"])
        if (padding := settings.position_pad_id) is not None:
            positions = (ids != padding).cumsum(dim=1) * (ids != padding) + padding
            x = x + functional.embedding(positions, tables["positions"])
        if "offset" in tables:
            x = x + tables["offset"][: ids.shape[1]]
        if settings.epsilon is not None:
            x = _normalise(x, settings.epsilon, settings.centred)
        return x * tables.get("scale", 1.0) + tables.get("shift", 0.0)


class Step(_Tables):
    """One node. Its arrays are parameters of the same names."""

    weight: torch.Tensor
    bias: torch.Tensor

    def __init__(self, step: Mapping[str, Any], student: Mapping[str, Any] | None) -> None:
        super().__init__(step["tables"])
        self.op, self.inputs, self.path = Op(step["op"]), step["inputs"], step["path"]
        self.per_token, self.width = step["per_token"], step["width"]
        self.settings = settings = step["settings"]
        self.batch: BPMax | BatchLayerNorm | None = None
        if student and self.op is Op.ATTENTION:
            self.batch = BPMax(settings["heads"], student["power"], student["offset"])
        elif student and self.op is Op.NORMALIZE:
            self.batch = BatchLayerNorm(settings["epsilon"], settings["centred"])

    @property
    def attrs(self) -> dict[str, Any]:
        return {**self.settings, **self._parameters}

    def forward(
        self, inputs: list[torch.Tensor], keep: torch.Tensor, states: States
    ) -> torch.Tensor:
        attrs = self.attrs
        if self.op is Op.ACTIVATION:
            states["activation"].append(inputs[0])
        if self.op is Op.ATTENTION:
            softmax = self.batch or torch_ops.masked_softmax
            states["scores"].append(torch_ops.scores(attrs, *inputs[:2]))
            states["attention"].append(softmax(states["scores"][-1], keep))
            return torch_ops.mix(states["attention"][-1], inputs[2])
        if self.op is not Op.NORMALIZE:
            return torch_ops.apply(self.op, attrs, inputs, keep)
        if self.batch is None:
            unit = _normalise(inputs[0].float(), attrs["epsilon"], attrs["centred"])
        else:
            unit = self.batch(inputs[0], keep)
        states["normalised"].append(unit)
        if self.batch is None or not self.training:
            return unit
        # The loss sees a row explode, but later layers must not: their gradients would be noise.
        return unit / (unit.square().mean(dim=-1, keepdim=True) / _LONGEST**2).clamp(min=1).sqrt()

    def node(self, earlier: list[Node], tokens: int) -> Node:
        attrs = {name: p.detach().double().numpy() for name, p in self._parameters.items()}
        if self.op is Op.ATTENTION and "bias" in attrs:
            attrs["bias"] = attrs["bias"][:, :tokens, :tokens]
        if self.op is Op.AFFINE and attrs["shift"].ndim == 2:
            attrs["shift"] = attrs["shift"][:tokens]
        if isinstance(batch := self.batch, BPMax):
            denominators = batch.denominator.double().numpy()
            attrs.update(denominators=denominators, power=batch.power, offset=batch.offset)
        elif batch is not None:
            attrs["denominator"] = float(batch.denominator)
        inputs = tuple(earlier[number] for number in self.inputs)
        shape = (tokens if self.per_token else 1, self.width)
        return Node(self.op, inputs, shape, {**self.settings, **attrs}, self.path)


def _normalise(x: torch.Tensor, epsilon: float, centred: bool) -> torch.Tensor:
    norm = functional.layer_norm if centred else functional.rms_norm
    return norm(x, x.shape[-1:], eps=epsilon)


def _shapes(arrays: Mapping[str, np.ndarray]) -> dict[str, list[int]]:
    return {name: list(array.shape) for name, array in arrays.items()}


def _has_exploded(states: States) -> np.ndarray:
    tame = torch.ones(len(states["embedding"][0]), dtype=torch.bool)
    for unit in states["normalised"]:
        tame &= (unit.square().mean(dim=-1) < _EXPLODED**2).all(dim=1).cpu()
    return ~tame.numpy()
