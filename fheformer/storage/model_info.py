"""What both halves of a converted model know about it."""

from __future__ import annotations

import hashlib
import json
from dataclasses import dataclass, field
from typing import Any

from fheformer.errors import FormatError
from fheformer.ir.native import native_parameters
from fheformer.ir.program import KeySpec
from fheformer.ir.recipe import Recipe
from fheformer.ir.schema import Count, Real, parse
from fheformer.ir.scores import FUNCTIONS
from fheformer.storage.ids import ID_DIGITS
from fheformer.storage.recipes import recipe_from_json, recipe_hash


@dataclass(frozen=True)
class Forecast:
    """What one evaluation takes. The keys and sizes are exact; the rest is predicted."""

    key_specs: list[KeySpec] = field(repr=False)
    depth: Count  # multiplications on the longest path, outside bootstraps
    bootstraps: Count
    key_switches: Count
    work: Real  # in NTTs of one limb
    key_bytes: Count
    request_bytes: Count
    response_bytes: Count
    key_memory_bytes: Count
    working_memory_bytes: Count
    weight_bytes: Count  # and the program's other tables
    least_memory_bytes: Count = 0  # the working memory, with all that can wait on disk there
    table_bytes: Count = 0  # the part of either that stays between instructions
    look_ups: Count = 0  # batches of a table, each inside one of the bootstraps
    selector_bytes: Count = 0  # the part of a request that picks the server's embeddings
    diagonal_bytes: Count = 0  # of the largest transform, which each thread encodes for its prime
    embedding_bytes: Count = 0  # of the client's tables
    # Of a decoder, whose other figures are for a prompt and its logits.
    step_request_bytes: Count = 0
    stage_work: dict[str, Real] = field(default_factory=dict)

    @property
    def memory_bytes(self) -> int:
        """All that a server holds for one batch, with nothing on disk."""
        held = self.key_memory_bytes + self.weight_bytes + self.request_bytes
        return held + self.working_memory_bytes


@dataclass(frozen=True)
class SelfCheck:
    """The simulated error against the float32 model, on inputs that calibration did not see."""

    tolerance: Real | None
    user_texts: Count
    builtin_texts: Count
    held_out: Count
    flagged: Count
    # Over the texts that were not flagged; None if all were.
    mean_error: Real | None
    worst_error: Real | None

    @property
    def summary(self) -> str:
        errors = f"{self.flagged} out of range"
        if self.mean_error is not None and self.worst_error is not None:
            errors = f"mean {self.mean_error:.2g}, worst {self.worst_error:.2g}, {errors}"
        return f"{errors} (simulated, {self.held_out} held-out inputs)"


@dataclass(frozen=True)
class ModelInfo:
    model_id: str  # a hash of the client's half, `program_id` included; in format 1, only that
    source: str
    revision: str | None
    task: str
    labels: list[str]
    score_function: str  # from the server's logits to a pipeline's scores
    max_length: Count
    recipe: Recipe = field(repr=False)
    forecast: Forecast = field(repr=False)
    self_check: SelfCheck = field(repr=False)
    subfolder: str = ""  # of the repository `source`
    pooling: str | None = None  # set exactly when the output is one embedding for each input
    normalize: bool = False  # the client scales each feature vector to length 1
    in_memory: bool = False  # `source` names a module, and nothing that can be loaded again
    given_tokenizer: bool = False  # and not the one in `source`
    batch_size: Count = 1  # inputs to an evaluation, which is what `forecast` describes
    activation: str = "poly"  # or "lut"
    output_type: str = "logits"  # or "label"
    threshold: Real | None = None  # over which an output's label applies, or is True
    multi_label: bool = False  # any number of labels can apply to one input
    output_function: str = "none"  # the model's last step, which the client applies
    embeddings: str = "client"  # or "server"
    program_id: str = field(default="", repr=False)  # of the program, weights, wiring and tokenizer
    # Of a decoder: the tokens that end a text, and what turns a chat into one.
    stop_ids: list[Count] = field(default_factory=list, repr=False)
    chat_template: str = field(default="", repr=False)
    special_tokens: dict[str, str] = field(default_factory=dict, repr=False)
    sampling: dict[str, Any] = field(default_factory=dict, repr=False)  # its generation_config's

    @property
    def parameter_hash(self) -> str:
        return recipe_hash(self.recipe)

    @property
    def keys_id(self) -> str:
        """Models that have the same one take the same keys."""
        needed = json.dumps([self.parameter_hash, sorted(self.forecast.key_specs)])
        return hashlib.sha256(needed.encode()).hexdigest()[:ID_DIGITS]

    @property
    def summary(self) -> str:
        toy = ", INSECURE" * self.recipe.insecure
        return f"{self.source!r}, {self.task}, max_length={self.max_length}{toy}"

    @property
    def security_bits(self) -> int:
        return 0 if self.recipe.insecure else 128

    @property
    def security(self) -> str:
        return "none: toy parameters, for tests only" if self.recipe.insecure else "128 bits"

    @classmethod
    def from_json(cls, entries: dict[str, Any]) -> ModelInfo:
        info = parse(cls, {**entries, "recipe": recipe_from_json(entries["recipe"])})
        if not FUNCTIONS.keys() >= {info.score_function, info.output_function}:
            raise ValueError("it names an unknown function")
        chain, forecast = native_parameters(info.recipe), info.forecast
        limbs = sum(map(chain.key_limbs, forecast.key_specs))
        if len({spec[:3] for spec in forecast.key_specs}) < len(forecast.key_specs):
            raise ValueError("it lists a key twice")
        if not (
            0 < forecast.key_memory_bytes == 8 * chain.degree * limbs and forecast.request_bytes
        ):
            raise ValueError("it misstates its sizes")
        return info

    def require_secure(self, allow_insecure: bool) -> None:
        """A client must not be talked into toy parameters by the folder that it was given."""
        if self.recipe.insecure and not allow_insecure:
            raise FormatError(
                "this model was converted with toy parameters that protect nothing: convert it "
                "again without them (tests pass `insecure_log_degree` or `allow_insecure=True`)"
            )
