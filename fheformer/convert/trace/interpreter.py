"""One walk over the exported operations, which builds the nodes and lists what it cannot."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import torch
from torch.fx.node import map_aggregate, map_arg

from fheformer.convert.checkpoint.plain import Checkpoint
from fheformer.convert.trace import (
    attention,
    elementwise,
    embeddings,
    operations,
    pooling,
    rms_norm,
)
from fheformer.convert.trace.export import (
    bind_placeholders,
    in_schema_order,
    is_in_place,
    leaves,
    live_steps,
    module_path,
    operation_name,
)
from fheformer.convert.trace.layout import arranged, as_matrix
from fheformer.convert.trace.probes import pad_id
from fheformer.convert.trace.values import (
    Hidden,
    Lookups,
    MeanSquare,
    Probed,
    Scores,
    Site,
    Unknown,
    Unsupported,
    Weighted,
)
from fheformer.errors import UnsupportedModelError
from fheformer.inputs.tokens import INPUTS, Tokens
from fheformer.ir.graph import Node, Op
from fheformer.ir.tasks import GENERATION

_COPIES = {"alias", "clone", "contiguous", "detach", "dropout", "to", "_to_copy", "type_as"}
_RESHAPES = {"view", "_unsafe_view", "reshape", "flatten", "unflatten", "squeeze", "unsqueeze"}
_REORDERS = _RESHAPES | {"transpose", "t", "permute", "movedim", "swapaxes"}
_MOVES = _REORDERS | {
    *("expand", "expand_as", "view_as", "reshape_as", "repeat"),
    *("select", "slice", "narrow", "split", "split_with_sizes", "chunk", "unbind", "cat", "stack"),
}
# These read only the shape and type of their first argument.
_LIKES = {"new_zeros", "new_ones", "new_full", "zeros_like", "ones_like", "full_like"}
# And these of their second.
_AS = {"type_as", "expand_as", "view_as", "reshape_as"}
_COMPARISONS = {"eq", "ne", "lt", "le", "gt", "ge", "isin"}
_SPECIAL: dict[str, Callable[..., Any]] = {
    "embedding": embeddings.look_up,
    "scaled_dot_product_attention": attention.fused_attention,
    "baddbmm": attention.offset_product,
}
_KNOWN = {*_COPIES, *_MOVES, *_LIKES, *_SPECIAL, "getitem"}
_KNOWN |= {*operations.RULES, *attention.RULES, *pooling.RULES, *rms_norm.POWERS}
_FOR_TABLES = "(only with `activation='lut'`)"
_ENCRYPTED = (Hidden, Lookups, MeanSquare, Scores, Weighted)


class Interpreter:
    """Runs an exported program on the values of `values.py`."""

    def __init__(self, checkpoint: Checkpoint, probes: Tokens, tables: bool) -> None:
        self._tables = tables  # any element-wise function is allowed
        self._checkpoint = checkpoint
        self._probes = probes
        self._input: tuple[Lookups, Hidden] | None = None
        self._problems: dict[str, list[str]] = {}

    def run(self, program: torch.export.ExportedProgram) -> tuple[Node, Lookups]:
        """Return the output node, and the look-ups that its INPUT node stands for."""
        inputs = [
            Probed(list(torch.tensor(getattr(self._probes, name)).split(1))) for name in INPUTS
        ]
        values = bind_placeholders(program, inputs)
        steps = live_steps(program)
        last_user = {source.name: step for step in steps for source in step.all_input_nodes}
        output = None
        for step in steps:
            if step.op not in ("call_function", "output", "get_attr"):
                continue
            path = module_path(step) or type(self._checkpoint.model).__name__
            site = Site(path, self._probes, self._checkpoint.task == GENERATION)
            args, kwargs = map_arg((step.args, step.kwargs), lambda source: values[source.name])
            try:
                if step.op == "output":
                    output = self._output(site, args[0][-1])
                elif step.op == "get_attr":
                    values[step.name] = Unknown()  # a subgraph: its caller is reported
                else:
                    with torch.no_grad():
                        values[step.name] = self._call(site, step, list(args), dict(kwargs))
            except Unsupported as problem:
                name = "the output" if step.op == "output" else operation_name(step)
                self._problems.setdefault(f"{name} {problem}".strip(), []).append(site.path)
                values[step.name] = Unknown()
            for source in step.all_input_nodes:
                if last_user[source.name] is step:
                    del values[source.name]
        if self._problems or output is None or self._input is None:
            raise UnsupportedModelError(self._report())
        return output, self._input[0]

    def _output(self, site: Site, value: Any) -> Node | None:
        if isinstance(value, Unknown):
            return None
        return as_matrix(site, self._as_hidden(site, value))

    def _call(self, site: Site, step: torch.fx.Node, args: list[Any], kwargs: dict) -> Any:
        name, in_place = operation_name(step), is_in_place(step)
        name = name[:-1] if in_place else name
        if name == "getitem" and isinstance(args[0], list | tuple):
            return args[0][args[1]]
        # An operand that lends only its type or its shape does not make the result depend on it.
        lender = 1 if name in _AS else 0 if name in _LIKES else None
        if lender is not None:
            example = step.args[lender].meta["val"]
            args[lender] = torch.zeros(example.shape, dtype=example.dtype)

        operands = leaves((args, kwargs))
        if not any(isinstance(x, (*_ENCRYPTED, Probed, Unknown)) for x in operands):
            return step.target(*args, **kwargs)
        if any(isinstance(x, Unknown) for x in operands):
            if name not in _KNOWN:
                raise Unsupported()
            resumes = bool(self._problems) and name in ("linear", "layer_norm")
            return self._stand_in(step) if resumes else Unknown()
        if in_place and not step.users:
            raise Unsupported("that writes into part of a tensor")
        if name != "embedding" and not any(isinstance(x, _ENCRYPTED) for x in operands):
            if name in _COMPARISONS:
                self._refuse_chosen_tokens(step, args, kwargs)
            return self._on_each_probe(step, args, kwargs, in_place)
        try:
            if name not in _KNOWN:
                raise Unsupported()
            return self._convert(site, step, name, args, kwargs)
        except Unsupported as problem:
            if (made := self._as_curve(site, step, (args, kwargs))) is None:
                raise
            if not self._tables:
                what = f"{operation_name(step)} {problem}".strip()
                self._problems.setdefault(f"{what} {_FOR_TABLES}", []).append(site.path)
            return made

    def _as_curve(self, site: Site, step: torch.fx.Node, arguments: Any) -> Hidden | None:
        arguments = map_aggregate(arguments, self._entered)
        if any(isinstance(x, (MeanSquare, Probed, Scores, Weighted)) for x in leaves(arguments)):
            return None
        return elementwise.convert(site, step, arguments)

    def _refuse_chosen_tokens(self, step: torch.fx.Node, args: list[Any], kwargs: dict) -> None:
        """The probes cannot show what a model does with a token that they happen to lack."""
        ids, *others = args
        if not isinstance(ids, Probed) or any(isinstance(x, Probed) for x in leaves(others)):
            return
        probes = zip(ids.samples, torch.tensor(self._probes.input_ids), strict=True)
        if not all(x.numel() == len(row) and (x.flatten() == row).all() for x, row in probes):
            return
        vocabulary = torch.arange(len(self._checkpoint.tokenizer))
        text = vocabulary[vocabulary != pad_id(self._checkpoint)]
        answers = step.target(text.reshape(-1, *[1] * ids.samples[0].ndim), *others, **kwargs)
        if (answers != answers[0]).any():
            raise Unsupported("that tells tokens apart by their ids, other than the padding")

    def _stand_in(self, step: torch.fx.Node) -> Hidden | Unknown:
        """Resume after a failure with a dummy node, so that later layers are examined in full."""
        shape = step.meta["val"].shape
        rows = shape[:-1].numel()
        if rows not in (1, self._probes.input_ids.shape[1]):
            return Unknown()
        return arranged(Node(Op.INPUT, (), (rows, shape[-1])), shape)

    def _on_each_probe(
        self, step: torch.fx.Node, args: list[Any], kwargs: dict, in_place: bool
    ) -> Probed:
        samples = []
        for probe in range(len(self._probes.input_ids)):
            (first, *rest), named = map_aggregate(
                (args, kwargs), lambda x, i=probe: x.samples[i] if isinstance(x, Probed) else x
            )
            samples.append(step.target(first.clone() if in_place else first, *rest, **named))
        return Probed(samples)

    def _convert(
        self, site: Site, step: torch.fx.Node, name: str, args: list[Any], kwargs: dict
    ) -> Any:
        arguments = in_schema_order(step, args, kwargs)
        if name in _COPIES:
            if step.meta["val"].dtype not in (torch.float32, torch.float64):
                raise Unsupported(f"that rounds hidden states to {step.meta['val'].dtype}")
            if name == "dropout" and arguments[1] and arguments[2]:
                raise Unsupported("in training mode")
            return args[0]
        if any(isinstance(x, Scores) for x in leaves(arguments)):
            return self._convert_scores(site, step, name, arguments)
        if name in ("add", "mul") and any(isinstance(x, Lookups) for x in arguments):
            extended = embeddings.extend(name, arguments)
            if extended is not None:
                return extended
        if name in _REORDERS and isinstance(args[0], Weighted):
            return replace(args[0], hidden=self._move(step, [args[0].hidden, *args[1:]], kwargs))
        if name in _MOVES:
            args = map_aggregate(args, lambda x: self._as_hidden(site, x))
            if name in ("cat", "stack") and _differ(args[0]):
                return operations.join(site, args[0], lambda x: step.target(x, *args[1:], **kwargs))
            return self._move(step, args, kwargs)
        arguments = [self._entered(x) for x in arguments]
        if rms_norm.applies(name, arguments):
            return rms_norm.convert(site, name, arguments)
        if pooling.applies(name, arguments):
            return pooling.RULES[name](site, *arguments)
        arguments = [self._as_hidden(site, x) for x in arguments]
        if name in ("matmul", "bmm") and all(isinstance(x, Hidden) for x in arguments):
            return attention.product(site, *arguments)
        rule = _SPECIAL.get(name) or operations.RULES.get(name)
        if rule is None:
            raise Unsupported("outside RMSNorm" if name in rms_norm.POWERS else "outside attention")
        return rule(site, *arguments)

    def _convert_scores(
        self, site: Site, step: torch.fx.Node, name: str, arguments: list[Any]
    ) -> Any:
        shape = step.meta["val"].shape if torch.is_tensor(step.meta["val"]) else None
        if name in _RESHAPES and shape and shape[-2:] == step.args[0].meta["val"].shape[-2:]:
            return arguments[0]  # only the batch and head axes were regrouped
        if name not in attention.RULES:
            raise Unsupported("of attention scores")
        if name.endswith("softmax") and shape and arguments[1] == len(shape) - 1:
            arguments[1] = -1
        return attention.RULES[name](site, *(self._as_hidden(site, x) for x in arguments))

    def _move(self, step: torch.fx.Node, args: Any, kwargs: dict) -> Any:
        parts = args[0] if isinstance(args[0], list | tuple) else [args[0]]
        if not all(isinstance(x, Hidden) and x.node is parts[0].node for x in parts):
            raise Unsupported("of different tensors")
        first, *rest = map_aggregate(args, lambda x: x.index if isinstance(x, Hidden) else x)
        if operation_name(step) in ("view", "view_as", "_unsafe_view"):
            first = first.contiguous()  # copies, which made the view legal, were skipped
        moved = step.target(first, *rest, **kwargs)
        if torch.is_tensor(moved):
            return Hidden(parts[0].node, moved)
        return [Hidden(parts[0].node, index) for index in moved]

    def _as_hidden(self, site: Site, value: Any) -> Any:
        return pooling.settle(site, value) if isinstance(value, Weighted) else self._entered(value)

    def _entered(self, value: Any) -> Any:
        """Turn look-ups into the INPUT node, once the server has to work on them."""
        if not isinstance(value, Lookups):
            return value
        if self._input is None:
            node = Node(Op.INPUT, (), value.shape, path=value.path)
            self._input = (value, arranged(node, (1, *value.shape)))
        if self._input[0] is not value:
            raise Unsupported("of a second embedding, apart from the input's")
        return self._input[1]

    def _report(self) -> str:
        lines = [f"{self._checkpoint.source} uses operations that cannot be converted:"]
        for problem, paths in self._problems.items():
            lines.append(f"  {problem}, in {', '.join(dict.fromkeys(paths))}")
        lines.append(
            "Use a model made of embeddings, linear layers, sums and products, LayerNorm or "
            "RMSNorm, softmax attention with a padding mask, GELU, ReLU, SiLU, tanh or sigmoid, "
            "and the first token or the masked mean of the tokens. Causal attention and rotary "
            f"embeddings need `task='{GENERATION}'`."
        )
        unmasked = any("padding" in problem for problem in self._problems)
        if unmasked and "attention_mask" not in self._checkpoint.input_names:
            lines.append(
                "To be given the mask, forward must take a parameter named attention_mask."
            )
        if "linalg_vector_norm" in self._problems:
            lines.append("To scale embeddings to length 1, leave that step out and pass normalize.")
        return "\n".join(lines)


def _differ(parts: list[Any]) -> bool:
    return all(isinstance(x, Hidden) for x in parts) and len({x.node for x in parts}) > 1
