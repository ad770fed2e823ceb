"""A model's server half: named programs, and the routes that a batch takes through them.

An encoder has one stage and one route. A label is a second stage on that route. A decoder has a
route for its prompt and one for each later token, and both end in the logits or in a pick.
"""

from __future__ import annotations

from collections.abc import Container, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import count

from fheformer.ir.program import Program


def route_name(first: bool = True, picks: bool = False) -> str:
    """Of a conversation's first batch or a later one. Any batch outside one is a first."""
    return ("start" if first else "step") + " and pick" * picks


START = route_name()


@dataclass
class Stages:
    programs: dict[str, Program]
    routes: dict[str, list[str]]  # the stages of each, in order

    @classmethod
    def in_a_row(cls, **programs: Program) -> Stages:
        return cls(programs, {START: list(programs)})

    @cached_property
    def linked(self) -> dict[str, Program]:
        """Each route as one program. What a route needs from an earlier batch is its state."""
        rows = {name: [self.programs[stage] for stage in row] for name, row in self.routes.items()}
        state = {name for row in rows.values() for name in _awaited(row)}
        return {name: _link(row, state) for name, row in rows.items()}

    @property
    def start(self) -> Program:
        return self.linked[START]

    @cached_property
    def cached(self) -> set[str]:
        """The state that outlasts a request: what the first of a conversation leaves."""
        return set(self.start.kept)


def _awaited(row: Sequence[Program]) -> dict[str, int]:
    """Return the level of each carried input that no earlier stage keeps."""
    awaited: dict[str, int] = {}
    kept: set[str] = set()
    for stage in row:
        awaited.update(each for each in stage.carried_levels.items() if each[0] not in kept)
        kept.update(stage.kept)
    return awaited


def _link(row: Sequence[Program], state: Container[str]) -> Program:
    """Only the first stage reads the request. A response has the last stage's outputs first."""
    first, awaited = row[0], _awaited(row)
    if len(row) == 1 and not first.kept:
        return first
    fresh = count(len(first.sent_levels))
    named = dict(zip(awaited, fresh, strict=False))
    linked = Program(first.recipe, first.slots, [*first.sent_levels, *awaited.values()], [], [])
    kept: dict[str, int] = {}
    for stage in row:
        sent = range(len(first.sent_levels) if stage is first else 0)
        numbers = dict(enumerate([*sent, *(named[name] for name in stage.carried)]))
        if len(numbers) != len(stage.input_levels) or stage.slots != first.slots:
            raise ValueError("its stages do not fit each other")
        for step in stage.instructions:
            inputs = [numbers[register] for register in step.inputs]
            outputs = [next(fresh) for _ in step.outputs]
            numbers.update(zip(step.outputs, outputs, strict=True))
            linked.instructions.append(replace(step, inputs=inputs, outputs=outputs))
        outputs = [numbers[register] for register in stage.outputs]
        linked.outputs[:0] = outputs[: stage.answers]
        kept.update(zip(stage.kept, outputs[stage.answers :], strict=True))
        named.update(kept)
        linked.probes.update({k: [numbers[r] for r in probe] for k, probe in stage.probes.items()})
    linked.carried, linked.kept = list(awaited), [name for name in kept if name in state]
    linked.outputs += [kept[name] for name in linked.kept]
    return linked
