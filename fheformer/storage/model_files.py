"""The two halves of a converted model, and their files."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any, cast

import numpy as np

from fheformer.errors import FormatError, InputError
from fheformer.inputs.adapter import InputAdapter, Prepared
from fheformer.inputs.embedder import Embedder
from fheformer.inputs.patches import PatchEmbedder
from fheformer.inputs.tokens import Tokens
from fheformer.ir.native import compile_program
from fheformer.ir.picks import BLUR
from fheformer.ir.program import Instruction, Program, covers
from fheformer.ir.schema import parse
from fheformer.ir.stages import START, Stages, route_name
from fheformer.ir.tasks import FILL_MASK, GENERATION, IMAGE_TASKS, UNLABELLED
from fheformer.ir.wiring import Wiring
from fheformer.storage import container
from fheformer.storage.container import Header
from fheformer.storage.model_folders import (
    CLIENT_FILE,
    SERVER_FILE,
    TOKENIZER_FILE,
    BothHalves,
    find_half,
    is_server_half,
)
from fheformer.storage.model_identity import hash_client_half
from fheformer.storage.model_info import ModelInfo
from fheformer.storage.record import Record
from fheformer.storage.trees import Arrays, flatten, restore
from fheformer.storage.upgrades import upgraded_fields
from fheformer.system.paths import PathLike

ADAPTERS: dict[str, type[InputAdapter]] = {each.kind: each for each in (Embedder, PatchEmbedder)}
_TURNS = [route_name(first, picks) for first in (True, False) for picks in (True, False)]


@dataclass
class ClientModel:
    """The input adapter, with its embedding tables, and the wiring: no layer's weights."""

    info: ModelInfo
    adapter: InputAdapter
    wiring: Wiring
    stages: dict[str, Wiring] = field(default_factory=dict)  # a decoder's "step" and "pick"

    @property
    def embedder(self) -> Embedder:
        """The adapter, for whatever works on texts alone."""
        if not isinstance(self.adapter, Embedder):
            raise InputError(f"this needs a model of texts, and this one takes {self.adapter.kind}")
        return self.adapter

    def input_slots(self, batch: Prepared) -> np.ndarray:
        """Return [input ciphertexts, slots] for the inputs of one evaluation."""
        (slots,) = self.wiring.scatter(self.adapter.embed(batch), batch.attention_mask)
        return slots

    def entries(self, batch: Prepared) -> np.ndarray | None:
        """Return each token's place in the server's table of embeddings, if it has one."""
        return None if self.adapter.width else self.embedder.entries(cast(Tokens, batch))

    def rounded(self) -> ClientModel:
        """Work the grids out anew, so that no model file can make one too fine for its key."""
        info = self.info
        tolerance, features = info.self_check.tolerance, info.normalize or info.pooling is not None
        stages = {
            name: wiring.rounded(info.recipe, BLUR if name == "pick" else tolerance)
            for name, wiring in self.stages.items()
        }
        wiring = self.wiring.rounded(info.recipe, tolerance, features)
        return replace(self, wiring=wiring, stages=stages)

    def require_every_label(self) -> None:
        """A server that picks one label of a multi-label model answers nothing."""
        if self.wiring.decides and self.info.multi_label and not self.wiring.each_label:
            raise FormatError(
                "this multi-label model was converted to give its best label alone, and not all "
                "that apply: convert it again with `output_type='label'`"
            )
        if self.wiring.each_label and not self.info.multi_label:
            raise FormatError("this model misstates its labels: convert it again")

    def save(self, folder: PathLike) -> None:
        with container.atomic_file(Path(folder, TOKENIZER_FILE)) as stream:
            stream.write(self.adapter.definition.encode())
        tree = _client_tree(self.adapter, self.wiring, self.stages)
        _save(Path(folder, CLIENT_FILE), "client model", self.info, tree)

    def identified(self) -> ClientModel:
        """Return it under the id that a client will find by hashing its file."""
        arrays: Arrays = {}
        content = flatten(_client_tree(self.adapter, self.wiring, self.stages), arrays)
        info = replace(self.info, program_id=self.info.program_id or self.info.model_id)
        blobs = (array.tobytes() for _, array in arrays.values())
        model_id = hash_client_half(asdict(info), content, blobs)
        return replace(self, info=replace(info, model_id=model_id))

    @classmethod
    def load(cls, folder: PathLike | BothHalves, **hub_options: Any) -> ClientModel:
        if isinstance(folder, BothHalves):
            return cast(ClientModel, folder.client_half)
        path = find_half(folder, "client", **hub_options)
        with container.read(path, "client model") as (header, blobs):
            info, tree = _restore(header, list(blobs))
            beside = path.with_name(TOKENIZER_FILE)
            tokenizer = beside.read_bytes() if beside.is_file() else b""
            if hashlib.sha256(tokenizer).hexdigest() != tree["tokenizer"]:
                raise FormatError(f"{beside} is missing or altered: copy the folder again")
            adapter = ADAPTERS[tree["adapter"]].from_state(
                tree["settings"], tree["tables"], tokenizer.decode()
            )
            wiring = parse(Wiring, tree["wiring"])
            stages = parse(dict[str, Wiring], tree["stages"])
            if stages.keys() != ({"step", "pick"} if info.task == GENERATION else set()):
                raise ValueError("its stages do not match its task")
            if (info.task in IMAGE_TASKS) != isinstance(adapter, PatchEmbedder) or (
                (info.task == FILL_MASK) != (getattr(adapter, "mask_id", None) is not None)
            ):
                raise ValueError("its inputs do not match its task")
            for each in (wiring, *stages.values()):
                each.validate(adapter.max_length, adapter.width, info.recipe)
            named = info.task not in UNLABELLED
            if len(info.labels) != wiring.output_shape[1] * named:
                raise ValueError("its labels do not match its outputs")
            if info.batch_size != wiring.batch:
                raise ValueError("it misstates its batch size")
            found = wiring.decides, not adapter.width, wiring.decides and len(info.labels) < 2
            stated = info.output_type == "label", info.embeddings == "server"
            lone = wiring.decides and info.threshold is not None and not wiring.each_label
            if found != (*stated, lone):
                raise ValueError("it misstates its output type or its embeddings")
            return cls(info, adapter, wiring, stages)


@dataclass
class ServerModel:
    info: ModelInfo
    stages: Stages
    record: Record = field(default_factory=Record)

    def save(self, folder: PathLike) -> None:
        tree = {**_server_tree(self.stages), "record": asdict(self.record)}
        _save(Path(folder, SERVER_FILE), "server model", self.info, tree)

    @classmethod
    def load(cls, folder: PathLike | BothHalves, **hub_options: Any) -> ServerModel:
        if isinstance(folder, BothHalves):
            return cast(ServerModel, folder.server_half)
        path = find_half(folder, "server", **hub_options)
        with container.read(path, "server model") as (header, blobs):
            info, tree = _restore(header, list(blobs))
            programs = {name: _program(info, each) for name, each in tree["stages"].items()}
            stages = parse(Stages, {"programs": programs, "routes": tree["routes"]})
            if stages.routes.keys() != set(_TURNS if info.task == GENERATION else [START]):
                raise ValueError("its routes do not match its task")
            if any(not 0 < len(row) == len(set(row)) for row in stages.routes.values()):
                raise ValueError("a route has no stage, or one twice")
            for program in stages.linked.values():
                _require_runnable(info, program)
            return cls(info, stages, parse(Record, tree["record"]))


def _program(info: ModelInfo, tree: dict[str, Any]) -> Program:
    names = list(Instruction.__annotations__)
    steps = [dict(zip(names, row, strict=True)) for row in tree["instructions"]]
    program = parse(Program, {**tree, "recipe": info.recipe, "instructions": steps})
    if len(program.carried) > len(program.input_levels) or program.answers < 0:
        raise ValueError("it keeps more than it has")
    return program


def _require_runnable(info: ModelInfo, program: Program) -> None:
    if not covers(info.forecast.key_specs, compile_program(program).key_specs()):
        raise ValueError("it needs keys that it does not list")
    written = {register for step in program.instructions for register in step.results}
    written.update(range(len(program.input_levels)))
    if not all(probe and written.issuperset(probe) for probe in program.probes.values()):
        raise ValueError("a probe names no result")


def model_id(
    adapter: InputAdapter, wiring: Wiring, wirings: Mapping[str, Wiring], stages: Stages
) -> str:
    arrays: Arrays = {}
    parts = [_client_tree(adapter, wiring, wirings), _server_tree(stages)]
    tree = flatten([*parts, asdict(stages.start.recipe)], arrays)
    digest = hashlib.sha256(json.dumps(tree).encode())
    for _, array in arrays.values():
        digest.update(np.ascontiguousarray(array).data)
    return digest.hexdigest()[:32]


def load_info(folder: PathLike | BothHalves, **hub_options: Any) -> ModelInfo:
    """Read the description from whichever half is there."""
    if is_server_half(folder):
        return ServerModel.load(folder).info
    return ClientModel.load(folder, **hub_options).info


def _client_tree(
    adapter: InputAdapter, wiring: Wiring, stages: Mapping[str, Wiring]
) -> dict[str, Any]:
    settings, tables = adapter.state()
    tokenizer = hashlib.sha256(adapter.definition.encode()).hexdigest()
    return {
        "adapter": adapter.kind,
        "settings": settings,
        "tables": tables,
        "tokenizer": tokenizer,
        "wiring": vars(wiring),
        "stages": {name: vars(each) for name, each in stages.items()},
    }


def _server_tree(stages: Stages) -> dict[str, Any]:
    def tree(program: Program) -> dict[str, Any]:
        steps = [[step.op.value, *list(vars(step).values())[1:]] for step in program.instructions]
        return {k: v for k, v in vars(program).items() if k != "recipe"} | {"instructions": steps}

    programs = {name: tree(program) for name, program in stages.programs.items()}
    return {"stages": programs, "routes": stages.routes}


def _save(path: Path, kind: str, info: ModelInfo, tree: dict[str, Any]) -> None:
    arrays: Arrays = {}
    fields = {"info": asdict(info), "content": flatten(tree, arrays)}
    header = Header(kind, info.parameter_hash, model_id=info.model_id, fields=fields)
    sizes = [array.nbytes for _, array in arrays.values()]
    container.write(path, header, sizes, (array.tobytes() for _, array in arrays.values()))


def _restore(header: Header, blobs: list[bytes]) -> tuple[ModelInfo, dict[str, Any]]:
    fields = upgraded_fields(header, blobs)
    return ModelInfo.from_json(fields["info"]), restore(fields["content"], blobs)
