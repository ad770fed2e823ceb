"""Recording a model as ATen operations, and reading the record."""

from __future__ import annotations

import io
import warnings
from contextlib import redirect_stderr
from typing import Any

import torch
from torch.fx.node import map_aggregate

from fheformer.convert.checkpoint.libraries import quiet_transformers
from fheformer.convert.checkpoint.plain import Checkpoint
from fheformer.convert.trace.advice import advice
from fheformer.errors import UnsupportedModelError, first_line

_ALIASES = {"multiply": "mul", "divide": "div", "true_divide": "div", "subtract": "sub"}


class _TaskModel(torch.nn.Module):
    """The model with positional inputs and one output."""

    def __init__(self, checkpoint: Checkpoint) -> None:
        super().__init__()
        self.model, self.head = checkpoint.model, checkpoint.head
        self._forward, self._fields = checkpoint.forward, checkpoint.traced_fields

    def forward(self, *inputs: torch.Tensor) -> torch.Tensor:
        return self._forward(dict(zip(self._fields, inputs, strict=True)))


def export(checkpoint: Checkpoint, probes: Any) -> torch.export.ExportedProgram:
    """Record the model for a batch of one. Its inputs are its `traced_fields`, in order."""
    # A padded example, so that no shortcut for an all-ones mask is recorded.
    example = tuple(torch.tensor(getattr(probes, name)[-1:]) for name in checkpoint.traced_fields)
    try:
        # A failure prints the whole record so far.
        with (
            torch.no_grad(),
            quiet_transformers(),
            warnings.catch_warnings(),
            redirect_stderr(io.StringIO()),
        ):
            warnings.simplefilter("ignore")
            return torch.export.export(_TaskModel(checkpoint), example, strict=False)
    except Exception as error:  # the model's own code runs here
        raise UnsupportedModelError(
            f"torch.export cannot trace {checkpoint.source}: {first_line(error)}. The model must "
            f"map its inputs to its outputs without branching on their values. {advice(checkpoint)}"
        ) from error


def bind_placeholders(program: torch.export.ExportedProgram, inputs: list[Any]) -> dict[str, Any]:
    """Return each placeholder's value by name: a weight, a constant, or the next of `inputs`."""
    stored = {**program.state_dict, **program.constants}
    remaining = iter(inputs)
    return {
        spec.arg.name: next(remaining) if spec.target is None else stored[spec.target]
        for spec in program.graph_signature.input_specs
    }


def live_steps(program: torch.export.ExportedProgram) -> list[torch.fx.Node]:
    """Return the steps in order, less those whose results the model computes and then drops."""
    live: dict[torch.fx.Node, None] = {}
    for step in reversed(program.graph.nodes):
        writes = step.op == "call_function" and is_in_place(step)
        if step.op == "output" or writes or any(user in live for user in step.users):
            live[step] = None
    return list(reversed(live))


def leaves(nested: Any) -> list[Any]:
    found: list[Any] = []
    map_aggregate(nested, found.append)
    return found


def is_in_place(step: torch.fx.Node) -> bool:
    name = operation_name(step)
    return name.endswith("_") and not name.endswith("__")


def operation_name(step: torch.fx.Node) -> str:
    """Return the name without its overload: "add" for aten.add.Tensor, "add_" for aten.add_."""
    name = str(getattr(step.target, "overloadpacket", step.target).__name__)
    return _ALIASES.get(name, name)


def module_path(step: torch.fx.Node) -> str:
    """Return the innermost module that ran the step, or "" for the model's own forward."""
    paths = [path for path, _ in step.meta.get("nn_module_stack", {}).values()]
    return str(paths[-1].partition(".")[2]) if paths else ""


def in_schema_order(step: torch.fx.Node, args: list[Any], kwargs: dict[str, Any]) -> list[Any]:
    """Return all of an ATen call's arguments by position, with the defaults filled in."""
    rest = step.target._schema.arguments[len(args) :]
    return [*args, *(kwargs.get(argument.name, argument.default_value) for argument in rest)]
