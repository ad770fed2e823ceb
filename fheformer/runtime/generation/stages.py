"""The order of a decoder's programs within a turn, on ciphertexts or on simulated slots."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import TypeVar

from fheformer.ir.program import Program

_Value = TypeVar("_Value")


def stage_names(first: bool, picks: bool) -> tuple[str, str]:
    return "prefill" if first else "step", "pick" if picks else "head"


def run_turn(
    programs: Mapping[str, Program],
    run: Callable[[str, Sequence[_Value], list[_Value | None]], list[_Value]],
    groups: Sequence[Sequence[_Value]],
    cache: dict[str, _Value],
    picks: bool,
) -> Iterator[list[_Value]]:
    """Yield each group's answer, and leave the keys and values so far in `cache`.

    An empty cache starts with the prompt. `run` takes a program's name, the client's inputs and
    the kept ones, of which None stands for zero.
    """
    state = dict(cache)
    cached = set(programs["step"].carried).intersection(programs["step"].kept)
    for group in groups:
        answer: list[_Value] = []
        for name, inputs in zip(stage_names(not cache, picks), (group, ()), strict=True):
            program = programs[name]
            outputs = run(name, inputs, [state.get(key) for key in program.carried])
            sent = len(outputs) - len(program.kept)
            state.update(zip(program.kept, outputs[sent:], strict=True))
            answer = outputs[:sent] + answer
        cache.update({key: state[key] for key in cached})
        yield answer
