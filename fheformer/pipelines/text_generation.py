"""Continuing a text or a chat."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from fheformer.errors import InputError, OutOfRangeError
from fheformer.pipelines.base import Pipeline, flagged, marked
from fheformer.runtime.generation.prompts import Prompt, PromptIds, continues_message, prompt_ids
from fheformer.runtime.generation.sampling import Decoding


@dataclass
class _Settings(Decoding):
    default_temperature = 0.7  # as in Transformers' pipeline

    return_full_text: bool = True
    on_text: Callable[[str], object] | None = None  # hears the new text so far, after each token

    def __post_init__(self) -> None:
        if not (self.on_text is None or callable(self.on_text)):
            raise InputError(f"on_text must be a function of a text, but is {self.on_text!r:.60}")
        super().__post_init__()


class TextGenerationPipeline(Pipeline):
    _settings = _Settings

    def __call__(self, text_inputs: Any, **options: Any) -> Any:
        """Continue a text, a chat's list of messages, or a list of either."""
        settings = self.settings(options, self._defaults)
        is_list = isinstance(text_inputs, list | tuple)
        several = is_list and not any(isinstance(item, Mapping) for item in text_inputs)
        prompts = text_inputs if several else [text_inputs]
        ids = [prompt_ids(self._half, prompt, settings) for prompt in prompts]
        pairs = zip(prompts, ids, strict=True)
        answers = [marked([self._continue(x, own, settings)], own.truncated) for x, own in pairs]
        return answers if several else answers[0]

    def _continue(self, prompt: Prompt, ids: PromptIds, settings: _Settings) -> dict[str, Any]:
        text, stream = "", self._sessions.for_inputs(1).stream(ids, settings)
        try:
            for text in stream:
                if settings.on_text is not None:
                    settings.on_text(text)
        except KeyboardInterrupt as interrupt:
            stream.throw(interrupt)  # or a server's remaining rounds would be waited for
        except OutOfRangeError:
            if self._on_out_of_range == "raise":
                raise
            return flagged("out_of_range", "generated_text")
        if ids.source or not settings.return_full_text:
            return {"generated_text": text}
        if isinstance(prompt, str):
            return {"generated_text": prompt + text}
        if continues_message(prompt, settings):
            *earlier, last = prompt
            return {"generated_text": [*earlier, {**last, "content": last["content"] + text}]}
        return {"generated_text": [*prompt, {"role": "assistant", "content": text}]}
