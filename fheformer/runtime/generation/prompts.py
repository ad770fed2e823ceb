"""From a text or a chat to the tokens that the plain model would be given."""

from __future__ import annotations

import json
import re
from collections.abc import Mapping, Sequence
from datetime import datetime
from typing import NamedTuple, NoReturn, TypeAlias

from fheformer.errors import InputError
from fheformer.runtime.generation.sampling import Decoding
from fheformer.storage.model_files import ClientModel

_Messages: TypeAlias = Sequence[Mapping[str, str]]
Prompt: TypeAlias = "str | _Messages"  # a text, or a chat

_TRAINING_MARKS = re.compile(r"(\{%[-+]?\s*)(end)?generation(\s*[-+]?%\})")
# Transformers' own, since a template might treat another differently. Its space shows a trim.
_GO_ON = "CONTINUE_FINAL_MESSAGE_TAG "


class PromptIds(NamedTuple):
    """The tokens that a decoder goes on from, and the text that an encoder before it reads."""

    ids: list[int]
    source: Sequence[int] = ()
    truncated: bool = False


def check_prompt(prompt: object) -> None:
    if isinstance(prompt, str):
        return
    messages = prompt if isinstance(prompt, list | tuple) and prompt else [None]
    fields = (
        message.get(key) if isinstance(message, Mapping) else None
        for message in messages
        for key in ("role", "content")
    )
    if not all(isinstance(field, str) for field in fields):
        raise InputError(
            "a prompt is a text, or a list of messages that each have a role and a content, but "
            f"this is {prompt!r:.60}"
        )


def continues_message(prompt: Prompt, decoding: Decoding) -> bool:
    """Say whether the new text goes on with a chat's last message, and starts no new one."""
    if isinstance(prompt, str):
        return False
    asked = decoding.continue_final_message
    return prompt[-1]["role"] == "assistant" if asked is None else asked


def prompt_ids(model: ClientModel, prompt: Prompt, decoding: Decoding) -> PromptIds:
    """The last new token is never fed back, and so needs no position."""
    check_prompt(prompt)
    if not model.stages:
        raise InputError(f"{model.info.source} is for {model.info.task}: generate needs a decoder")
    decoding.rules(model.info.sampling)  # a refusal comes before any keys are made
    is_chat, count = not isinstance(prompt, str), decoding.max_new_tokens
    template = model.info.chat_template, model.info.special_tokens
    render = _unfinished_chat if continues_message(prompt, decoding) else chat_text
    text = prompt if isinstance(prompt, str) else render(*template, prompt)
    whole = len(model.embedder.prompt_ids(text, not is_chat, None))
    if model.embedder.has_source:
        source = _source_ids(model, text, not is_chat, decoding)
        return PromptIds(model.embedder.start_ids, source, len(source) < whole)
    room = model.info.max_length - count + 1
    ids = model.embedder.prompt_ids(text, not is_chat, room if decoding.truncate else None)
    if len(ids) > room:
        raise InputError(
            f"a prompt of {len(ids)} tokens and {count} new ones need a `max_length` of "
            f"{len(ids) + count - 1}, but it is {model.info.max_length}: ask for fewer, convert "
            "with a larger `max_length`, or pass `truncate=True` to keep the prompt's end"
        )
    return PromptIds(ids, (), len(ids) < whole)


def _source_ids(model: ClientModel, text: str, special: bool, decoding: Decoding) -> list[int]:
    """The text and its answer each have all of the model's length."""
    most = model.info.max_length
    ids = model.embedder.prompt_ids(text, special, most if decoding.truncate else None, "right")
    if len(ids) > most:
        raise InputError(
            f"the prompt has {len(ids)} tokens, but `max_length` is {most}: convert with a larger "
            "`max_length`, or pass `truncate=True` to keep the prompt's start"
        )
    if decoding.max_new_tokens > most:
        raise InputError(
            f"{decoding.max_new_tokens} new tokens are more than `max_length={most}`: ask for "
            "fewer, or convert with a larger `max_length`"
        )
    return ids


def chat_text(
    template: str, special_tokens: Mapping[str, str], messages: _Messages, reply: bool = True
) -> str:
    """With `reply`, the text ends in the start of the assistant's next message."""
    from jinja2.sandbox import ImmutableSandboxedEnvironment  # the template is a stranger's

    if not template:
        raise InputError("this model has no chat template: give a plain prompt")

    def refuse(reason: str) -> NoReturn:
        raise ValueError(reason)

    # The names and settings on which templates written for Transformers rely.
    jinja = ImmutableSandboxedEnvironment(
        trim_blocks=True, lstrip_blocks=True, extensions=["jinja2.ext.loopcontrols"]
    )
    jinja.filters["tojson"] = lambda x, **style: json.dumps(x, **{"ensure_ascii": False, **style})
    jinja.globals.update(raise_exception=refuse, strftime_now=datetime.now().strftime)
    jinja.globals.update(special_tokens, tools=None, documents=None)
    source = _TRAINING_MARKS.sub(
        lambda mark: f"{mark[1]}{'endif' if mark[2] else 'if true'}{mark[3]}", template
    )
    try:
        return jinja.from_string(source).render(messages=messages, add_generation_prompt=reply)
    except Exception as error:  # a template may raise anything
        cause = ascii(str(error))[:200]
        raise InputError(
            f"the chat template fails on these messages ({cause}): change them, or give a plain "
            "prompt"
        ) from error


def _unfinished_chat(template: str, special_tokens: Mapping[str, str], messages: _Messages) -> str:
    """Return the text up to the end of the last message's content, without what closes it."""
    *earlier, last = messages
    marked = [*earlier, {**last, "content": last["content"] + _GO_ON}]
    text, found, rest = chat_text(template, special_tokens, marked, False).rpartition(
        _GO_ON.strip()
    )
    if not found or last["content"].strip() not in text:
        raise InputError(
            "the chat template changes or drops the last message, so it cannot be continued: end "
            "the chat with the user's message"
        )
    return text if rest.startswith(" ") else text.rstrip()
