"""One walk over the exported operations, which builds the nodes and lists what it cannot."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import torch
from torch.fx.node import map_aggregate, map_arg

from fheformer.convert.checkpoint.libraries import listed
from fheformer.convert.checkpoint.plain import Checkpoint
from fheformer.convert.trace import (
    attention,
    elementwise,
    embeddings,
    moves,
    norms,
    operations,
    patches,
    pooling,
    products,
    rows,
    token_ids,
)
from fheformer.convert.trace.advice import FOR_TABLES, advice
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
from fheformer.convert.trace.values import (
    ENCRYPTED,
    Chosen,
    Hidden,
    Image,
    Lookups,
    Padded,
    Patches,
    Probed,
    Root,
    Scores,
    Site,
    Terms,
    Unknown,
    Unsupported,
    Walk,
    Weighted,
    as_number,
)
from fheformer.errors import UnsupportedModelError
from fheformer.ir.graph import Node, Op

_COPIES = {"alias", "clone", "contiguous", "detach", "dropout", "to", "_to_copy", "type_as"}
# These read only the shape and type of their first argument.
_LIKES = {"new_zeros", "new_ones", "new_full", "new_empty", "zeros_like", "ones_like", "full_like"}
# And these of their second.
_AS = {"type_as", "expand_as", "view_as", "reshape_as"}
_RULES: dict[str, Callable[..., Any]] = {
    **operations.RULES,
    **products.RULES,
    "embedding": embeddings.look_up,
    "conv2d": patches.cut,
    "scaled_dot_product_attention": attention.fused_attention,
    "pad": rows.pad,
    "constant_pad_nd": lambda site, x, sides, value: rows.pad(site, x, sides, "constant", value),
}
_KNOWN = {
    *_COPIES,
    *_LIKES,
    *_RULES,
    *moves.NAMES,
    *norms.NAMES,
    *pooling.RULES,
    "getitem",
    "sym_size",
}
_RESUMING = ("linear", "layer_norm")
# What torch and NumPy raise where a rule meets shapes or operands that it was not written for.
_MISFITS = (RuntimeError, LookupError, ValueError, TypeError, AttributeError)


class Interpreter:
    """Runs an exported program on the values of `values.py`."""

    def __init__(self, checkpoint: Checkpoint, walk: Walk, tables: bool) -> None:
        self._tables = tables  # any element-wise function is allowed
        self._checkpoint, self._walk = checkpoint, walk
        self._inputs: dict[Lookups | Patches, Hidden] = {}
        self._problems: dict[str, list[str]] = {}

    def run(self, program: torch.export.ExportedProgram) -> tuple[Node, dict[Node, Any]]:
        """Return the output node, and the look-ups or patches that each INPUT node stands for."""
        probes = self._walk.probes
        inputs = [
            Image()
            if name == "pixel_values"
            else Probed(list(torch.tensor(getattr(probes, name)).split(1)))
            for name in self._checkpoint.traced_fields
        ]
        values, steps = bind_placeholders(program, inputs), live_steps(program)
        last_user = {source.name: step for step in steps for source in step.all_input_nodes}
        written, output = _written_into(steps), None
        for step in (step for step in steps if step.op != "placeholder"):
            site = Site(module_path(step) or type(self._checkpoint.model).__name__, self._walk)
            args, kwargs = map_arg((step.args, step.kwargs), lambda source: values[source.name])
            try:
                if step.op == "output":
                    output = self._output(site, args[0][-1])
                elif step.op == "get_attr":  # a subgraph, which only constants may run through
                    values[step.name] = getattr(program.graph_module, step.target)
                else:
                    values[step.name] = value = self._call(site, step, list(args), dict(kwargs))
                    if step in written and torch.is_tensor(value):  # each probe may write its own
                        values[step.name] = Probed([value.clone() for _ in site.mask])
            except (Unsupported, *_MISFITS) as error:
                name = "the output" if step.op == "output" else operation_name(step)
                problem = error if isinstance(error, Unsupported) else "in an unusual form"
                self._problems.setdefault(f"{name} {problem}".strip(), []).append(site.path)
                values[step.name] = Unknown()
            for source in step.all_input_nodes:
                if last_user[source.name] is step:
                    del values[source.name]
        if self._problems or output is None:
            raise UnsupportedModelError(self._report())
        return output, {hidden.node: value for value, hidden in self._inputs.items()}

    def _output(self, site: Site, value: Any) -> Node | None:
        return None if isinstance(value, Unknown) else as_matrix(site, self._as_hidden(site, value))

    @torch.no_grad()
    def _call(self, site: Site, step: torch.fx.Node, args: list[Any], kwargs: dict) -> Any:
        name, in_place = operation_name(step), is_in_place(step)
        name = name[:-1] if in_place else name
        if name == "getitem" and isinstance(args[0], list | tuple):
            return args[0][args[1]]
        # An operand that lends only its type or its shape does not make the result depend on it.
        lender = 1 if name in _AS else 0 if name in _LIKES else None
        if lender is not None and isinstance(args[lender], (*ENCRYPTED, Unknown)):
            example = step.args[lender].meta["val"]
            shape = [size if isinstance(size, int) else 1 for size in example.shape]
            args[lender] = torch.zeros(shape, dtype=example.dtype)
        if name == "sym_size" and isinstance(args[0], Chosen):
            args[0] = Probed(args[0].samples)

        operands = leaves((args, kwargs))
        if any(isinstance(x, Unknown) for x in operands):
            if (
                name not in _KNOWN
                and name not in attention.RULES
                and torch.is_tensor(step.meta.get("val"))
            ):
                raise Unsupported()
            return self._stand_in(site, step) if self._problems and name in _RESUMING else Unknown()
        is_encrypted = any(isinstance(x, ENCRYPTED) for x in operands)
        if not is_encrypted and (name != "embedding" or torch.is_tensor(args[1])):
            return self._in_the_clear(site, step, name, args, kwargs)
        if in_place and not step.users:
            raise Unsupported("that writes into part of a tensor")
        if name not in moves.NAMES:
            token_ids.require_plain(operands)
        if name != "embedding":
            args, kwargs = map_aggregate((args, kwargs), _constant_if_alike)
        try:
            return self._convert(site, step, name, list(args), dict(kwargs))
        except Unsupported as problem:
            if (made := self._as_curve(site, step, (args, kwargs))) is None:
                raise
            if not self._tables:
                what = f"{operation_name(step)} {problem}".strip()
                self._problems.setdefault(f"{what} {FOR_TABLES}", []).append(site.path)
            return made

    def _in_the_clear(
        self, site: Site, step: torch.fx.Node, name: str, args: list[Any], kwargs: dict
    ) -> Any:
        probed = [x for x in leaves((args, kwargs)) if isinstance(x, Probed)]
        if not probed:
            return step.target(*args, **kwargs)
        apart = frozenset().union(*(x.apart for x in probed))
        for ids in probed if name in token_ids.COMPARISONS else []:
            if token_ids.are_ids(site, self._checkpoint, ids):
                apart |= token_ids.told_apart(
                    site, self._checkpoint, ids, _given(step, (args, kwargs), ids)
                )
        calls = (moves.on_probe((args, kwargs), probe) for probe in range(len(site.mask)))
        return Probed([step.target(*own, **named) for own, named in calls], apart)

    def _as_curve(self, site: Site, step: torch.fx.Node, arguments: Any) -> Hidden | None:
        arguments = map_aggregate(arguments, lambda x: self._entered(site, x))
        if any(
            isinstance(x, (*ENCRYPTED, Probed)) and not isinstance(x, Hidden)
            for x in leaves(arguments)
        ):
            return None
        return elementwise.convert(site, step, arguments)

    def _stand_in(self, site: Site, step: torch.fx.Node) -> Hidden | Unknown:
        """Resume after a failure with a dummy node, so that later layers are examined in full."""
        shape = step.meta["val"].shape
        if not all(isinstance(size, int) for size in shape) or shape[:-1].numel() not in (
            1,
            site.tokens,
        ):
            return Unknown()
        return arranged(Node(Op.INPUT, (), (shape[:-1].numel(), shape[-1])), shape)

    def _convert(
        self, site: Site, step: torch.fx.Node, name: str, args: list[Any], kwargs: dict
    ) -> Any:
        if not hasattr(step.target, "_schema"):
            raise Unsupported()
        arguments = in_schema_order(step, args, kwargs)
        if name in _COPIES:
            if step.meta["val"].dtype not in (torch.float32, torch.float64):
                raise Unsupported(f"that rounds hidden states to {step.meta['val'].dtype}")
            if name == "dropout" and arguments[1] and arguments[2]:
                raise Unsupported("in training mode")
            return args[0]
        if name == "masked_fill" and as_number(arguments[1]) == 0:
            return args[0]
        if name in moves.NAMES:
            return self._move(site, step, name, args, kwargs)
        if (extended := _in_the_embeddings(name, arguments)) is not None:
            return extended
        if any(isinstance(x, Scores) for x in leaves(arguments)):
            if (rule := attention.RULES.get(name) or products.RULES.get(name)) is None:
                raise Unsupported("of attention scores")
            return rule(
                site,
                *map_aggregate(
                    arguments, lambda x: x if isinstance(x, Terms) else self._as_hidden(site, x)
                ),
            )
        if name not in _KNOWN and not any(isinstance(x, Root) for x in arguments):
            raise Unsupported("outside attention" if "softmax" in name else "")
        if name in ("conv1d", "pad", "constant_pad_nd") and isinstance(args[0], Padded):
            return _RULES[name](site, *arguments)
        if name == "conv2d":
            return patches.cut(site, *arguments)
        settled = [
            x if isinstance(x, Weighted) else map_aggregate(x, lambda y: self._as_hidden(site, y))
            for x in arguments
        ]
        if not norms.applies(name, settled) and pooling.applies(name, settled):
            return pooling.RULES[name](site, *settled)
        settled = [self._as_hidden(site, x) for x in settled]
        return (
            norms.convert(site, name, settled)
            if norms.applies(name, settled)
            else _RULES[name](site, *settled)
        )

    def _move(
        self, site: Site, step: torch.fx.Node, name: str, args: list[Any], kwargs: dict
    ) -> Any:
        if name in moves.REORDERS and isinstance(args[0], Weighted):
            return replace(
                args[0], hidden=moves.move(site, step, [args[0].hidden, *args[1:]], kwargs)
            )
        parts = list(args[0]) if name in moves.JOINS else [args[0]]
        stays = (Patches,) if name in moves.JOINS else (Patches, Padded, Chosen)
        parts = [x if isinstance(x, stays) else self._as_hidden(site, x) for x in parts]
        return moves.move(
            site, step, [parts if name in moves.JOINS else parts[0], *args[1:]], kwargs
        )

    def _as_hidden(self, site: Site, value: Any) -> Any:
        """Settle whatever was waiting to see how it would be used."""
        if isinstance(value, Weighted):
            return pooling.settle(site, value)
        if isinstance(value, Padded):
            return rows.shifted(site, value)
        if isinstance(value, Chosen):
            return rows.last_token(site, value)
        if isinstance(value, Terms):
            raise Unsupported("on a sum of hidden states that differ in arrangement")
        if isinstance(value, Image):
            raise Unsupported("on an image's pixels, other than a convolution that cuts patches")
        return self._entered(site, value)

    def _entered(self, site: Site, value: Any) -> Any:
        """Turn look-ups or patches into an INPUT node, once the server has to work on them."""
        if not isinstance(value, Lookups | Patches):
            return value
        if value not in self._inputs:
            if isinstance(value, Patches):
                patches.require_rows(site, value)
            shape = value.shape if isinstance(value, Lookups) else value.index.shape
            attrs = {"source": True} if isinstance(value, Lookups) and value.source else {}
            node = Node(Op.INPUT, (), (site.tokens, shape[-1]), attrs, value.path)
            self._inputs[value] = arranged(node, shape)
        return self._inputs[value]

    def _report(self) -> str:
        lines = [
            f"  {problem}, in {listed([*dict.fromkeys(paths)])}"
            for problem, paths in self._problems.items()
        ]
        title = f"{self._checkpoint.source} uses operations that cannot be converted:"
        return "\n".join([title, *lines, advice(self._checkpoint, lines)])


def _in_the_embeddings(name: str, arguments: list[Any]) -> Lookups | Patches | None:
    """Return a sum or a scaling that the client can still do."""
    if name in ("add", "mul", "div") and any(isinstance(x, Lookups) for x in arguments):
        return embeddings.extend(name, arguments)
    if name == "add" and any(isinstance(x, Patches) for x in arguments):
        return patches.extend(arguments)
    return None


def _given(step: torch.fx.Node, arguments: Any, operand: Probed) -> Callable[[Any], Any]:
    """Return the step as a function of one operand. The others must not depend on the input."""

    def call(value: Any) -> Any:
        args, kwargs = map_aggregate(
            arguments, lambda x: value if x is operand else _constant_if_alike(x)
        )
        return step.target(*args, **kwargs)

    return call


def _constant_if_alike(value: Any) -> Any:
    if not isinstance(value, Probed) or value.apart:
        return value
    first, *others = value.samples
    same = (torch.equal(first, x) if torch.is_tensor(first) else first == x for x in others)
    return first if all(same) else value


def _written_into(steps: list[torch.fx.Node]) -> set[torch.fx.Node]:
    """Return the steps whose results are later changed in place, maybe through a view."""
    found = set()
    for step in (step for step in steps if step.op == "call_function" and is_in_place(step)):
        while step.op == "call_function" and (
            is_in_place(step) or operation_name(step) in moves.VIEWS
        ):
            step = step.args[0]
        found.add(step)
    return found
