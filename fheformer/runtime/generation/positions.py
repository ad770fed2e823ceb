"""A decoder's simulated logits after every token of a text, which only a check needs."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from fheformer.ir.program import Code
from fheformer.ir.stages import Stages
from fheformer.ir.wiring import Wiring
from fheformer.runtime.simulator import Simulator


def logits_at_every_position(
    stages: Stages, wiring: Wiring, hidden: np.ndarray, mask: np.ndarray
) -> Iterator[np.ndarray | None]:
    """Yield [tokens, vocabulary] for each text, or None if it is out of range.

    A prompt's program computes all its rows, and the head treats each as it would the last.
    """
    prefill, head = stages.programs["prefill"], stages.programs["head"]
    shrinks = [step for step in head.instructions if step.op is Code.SHRINK]
    whole = replace(
        head,
        instructions=head.instructions[: -len(shrinks)],
        outputs=[s.inputs[0] for s in shrinks],
    )
    first, second = Simulator(prefill), Simulator(whole)
    rows = [1 + index for index, name in enumerate(prefill.kept) if name.startswith("rows/")]
    for text, keep in zip(hidden, mask, strict=True):
        outputs = first.run(wiring.scatter(text[None], keep[None]))
        if not abs(outputs[0, 0, 0]) <= wiring.health_limit:
            yield None
            continue
        blocks = second.run(outputs[:, rows])[0].reshape(len(shrinks), wiring.rows, -1)
        logits = np.hstack(list(blocks[:, : keep.sum()]), dtype=np.float32)
        yield wiring.finished(logits[:, : wiring.results.size])
