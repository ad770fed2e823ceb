"""The built-in calibration texts as a decoder meets them: with layout, and in its chat template."""

from __future__ import annotations

import random
import re
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from fheformer.errors import InputError
from fheformer.inputs.columns import Text
from fheformer.runtime.generation.prompts import chat_text

_BREAKS = (" ", "\n", "\n", "\n\n", " \n", "\r\n", "\n    ", "\n\t")
_BULLETS = ("", "- ", "* ", "> ", "1. ", "Q: ", "// ")
_ROLES = ("system", "user", "assistant")
_INSTRUCTIONS = (
    "translate English to German: ",
    "Translate to French: ",
    "summarize: ",
    "Answer the question. ",
    "Is this review positive or negative? ",
    "paraphrase: ",
)


def as_prompts(texts: list[Text], rules: Mapping[str, Any]) -> list[Text]:
    """`rules` are the model's `text_rules`."""
    draw, prompts = random.Random(0), list[Text]()
    for text in texts:
        parts, kind = [text] if isinstance(text, str) else list(text), draw.random()
        prompt = draw.choice(_BREAKS).join(parts)
        if kind < 0.25 and rules["chat_template"]:
            with suppress(InputError):  # some templates take no system message
                prompt = _chat(parts, draw, rules)
        elif kind > 0.65:
            prompt = _document(" ".join(parts), draw)
        elif kind > 0.5:
            prompt = f" {prompt}"
        prompts.append(prompt)
    return prompts


def as_instructions(texts: list[Text], config: Any) -> list[Text]:
    """Put a task before most texts, as encoder-decoders are trained: ours, or their own."""
    tasks = (getattr(config, "task_specific_params", None) or {}).values()
    own = [task["prefix"] for task in tasks if isinstance(task, dict) and task.get("prefix")]
    draw, starts = random.Random(0), [*own, *_INSTRUCTIONS, "", "", ""]
    return [f"{draw.choice(starts)}{text}" for text in texts]


def _chat(parts: list[str], draw: random.Random, rules: Mapping[str, Any]) -> str:
    roles = _ROLES[draw.randrange(2) if len(parts) > 1 else 1 :]
    messages = [{"role": role, "content": part} for role, part in zip(roles, parts, strict=False)]
    return chat_text(rules["chat_template"], rules["special_tokens"], messages)


def _document(text: str, draw: random.Random) -> str:
    """Put each clause on a line, and make headings of some."""
    lines, bullet, end = [], draw.choice(_BULLETS), draw.choice(_BREAKS[1:])
    for clause in re.split(r"(?<=[.,?!]) ", text):
        if draw.random() < 0.4:
            marks = draw.choice(("", " ")).join(draw.choice("#=*-") * draw.randint(1, 4))
            clause = f"{marks} {' '.join(clause.split()[-2:])} {marks * draw.randrange(2)}"
            lines += [clause, *[""] * draw.randrange(2)]
        else:
            lines.append(bullet + clause)
    return end.join([*lines, ""])
