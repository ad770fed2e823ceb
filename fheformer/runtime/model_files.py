"""The two halves of a converted model, and their folders."""

from __future__ import annotations

import hashlib
import json
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import numpy as np

from fheformer.errors import FormatError, InputError
from fheformer.ir.program import Code, Instruction, Program
from fheformer.ir.wiring import Wiring
from fheformer.runtime import container
from fheformer.runtime.container import Header, PathLike
from fheformer.runtime.embedder import Embedder, Tokens
from fheformer.runtime.model_info import ModelInfo
from fheformer.runtime.native import compile_program
from fheformer.runtime.schema import require_types

CLIENT_FILE, SERVER_FILE, TOKENIZER_FILE = "client.fhe", "server.fhe", "tokenizer.json"
_DTYPES = ("<f4", "<f8", "<c16", "<i4", "<i8")
_Arrays = dict[int, tuple[int, np.ndarray]]  # each with its number, by identity


@dataclass
class ClientModel:
    """The tokenizer, the embedding tables and the wiring: no layer's weights."""

    info: ModelInfo
    embedder: Embedder
    wiring: Wiring

    def input_slots(self, batch: Tokens) -> np.ndarray:
        """Return [input ciphertexts, slots] for the inputs of one evaluation."""
        (slots,) = self.wiring.scatter(self.embedder.embed(batch), batch.attention_mask)
        return slots

    def save(self, folder: PathLike) -> None:
        with container.atomic_file(Path(folder, TOKENIZER_FILE)) as stream:
            stream.write(self.embedder.tokenizer_json.encode())
        tree = _client_tree(self.embedder, self.wiring)
        _save(Path(folder, CLIENT_FILE), "client model", self.info, tree)

    @classmethod
    def load(cls, folder: PathLike) -> ClientModel:
        path = find_half(folder, "client")
        with container.read(path, "client model") as (header, blobs):
            info, tree = _restore(header, list(blobs))
            beside = path.with_name(TOKENIZER_FILE)
            tokenizer = beside.read_bytes() if beside.is_file() else b""
            if hashlib.sha256(tokenizer).hexdigest() != tree["tokenizer"]:
                raise FormatError(f"{beside} is missing or altered: copy the folder again")
            embedder = Embedder.from_state(tree["settings"], tree["tables"], tokenizer.decode())
            wiring = Wiring(**tree["wiring"])
            require_types(wiring)
            wiring.validate(embedder.max_length, embedder.width, info.parameters)
            named = info.task != "feature-extraction"
            if len(info.labels) != wiring.results.shape[1] * named:
                raise ValueError("its labels do not match its outputs")
            if info.batch_size != wiring.batch:
                raise ValueError("it misstates its batch size")
            return cls(info, embedder, wiring)


@dataclass
class ServerModel:
    info: ModelInfo
    program: Program

    def save(self, folder: PathLike) -> None:
        _save(Path(folder, SERVER_FILE), "server model", self.info, _server_tree(self.program))

    @classmethod
    def load(cls, folder: PathLike) -> ServerModel:
        with container.read(find_half(folder, "server"), "server model") as (header, blobs):
            info, tree = _restore(header, list(blobs))
            steps = [Instruction(Code(op), *rest) for op, *rest in tree.pop("instructions")]
            program = Program(info.parameters, instructions=steps, **tree)
            require_types(program)
            compile_program(program)
            return cls(info, program)


def model_id(embedder: Embedder, wiring: Wiring, program: Program) -> str:
    arrays: _Arrays = {}
    trees = [_client_tree(embedder, wiring), _server_tree(program), asdict(program.parameters)]
    digest = hashlib.sha256(json.dumps(_flatten(trees, arrays)).encode())
    for _, array in arrays.values():
        digest.update(np.ascontiguousarray(array).data)
    return digest.hexdigest()[:32]


def locate_half(folder: PathLike, half: str) -> Path | None:
    """Return the file of the client's or server's half, in a converted folder or in that half."""
    name, root = CLIENT_FILE if half == "client" else SERVER_FILE, container.user_path(folder)
    try:
        return next((path for path in (root / half / name, root / name) if path.is_file()), None)
    except OSError:  # a name too long for a path
        return None


def find_half(folder: PathLike, half: str) -> Path:
    if (path := locate_half(folder, half)) is None:
        raise InputError(
            f"{folder} holds no {half} half of a converted model: give the folder that "
            f"`fheformer convert MODEL -o DIR` wrote, or its {half} folder"
        )
    return path


def load_info(folder: PathLike) -> ModelInfo:
    """Read the description from whichever half is there."""
    if locate_half(folder, "client") is None and locate_half(folder, "server") is not None:
        return ServerModel.load(folder).info
    return ClientModel.load(folder).info


def _client_tree(embedder: Embedder, wiring: Wiring) -> dict[str, Any]:
    settings, tables = embedder.state()
    tokenizer = hashlib.sha256(embedder.tokenizer_json.encode()).hexdigest()
    return {"settings": settings, "tables": tables, "tokenizer": tokenizer, "wiring": vars(wiring)}


def _server_tree(program: Program) -> dict[str, Any]:
    return {
        "slots": program.slots,
        "input_levels": program.input_levels,
        "outputs": program.outputs,
        "instructions": [
            [step.op.value, *list(vars(step).values())[1:]] for step in program.instructions
        ],
    }


def _save(path: Path, kind: str, info: ModelInfo, tree: dict[str, Any]) -> None:
    arrays: _Arrays = {}
    fields = {"info": asdict(info), "content": _flatten(tree, arrays)}
    header = Header(kind, info.parameter_hash, model_id=info.model_id, fields=fields)
    sizes = [array.nbytes for _, array in arrays.values()]
    container.write(path, header, sizes, (array.tobytes() for _, array in arrays.values()))


def _restore(header: Header, blobs: list[bytes]) -> tuple[ModelInfo, dict[str, Any]]:
    return ModelInfo.from_json(header.fields["info"]), _unflatten(header.fields["content"], blobs)


def _flatten(tree: Any, arrays: _Arrays) -> Any:
    """Return the tree as JSON, with each array moved to `arrays` and replaced by a reference."""
    if isinstance(tree, np.ndarray):
        blob, _ = arrays.setdefault(id(tree), (len(arrays), tree))
        return {"$blob": blob, "dtype": tree.dtype.str, "shape": tree.shape}
    if isinstance(tree, dict):
        return {key: _flatten(value, arrays) for key, value in tree.items()}
    return [_flatten(item, arrays) for item in tree] if isinstance(tree, list) else tree


def _unflatten(tree: Any, blobs: list[bytes]) -> Any:
    if isinstance(tree, dict) and "$blob" in tree:
        if tree["dtype"] not in _DTYPES:
            raise ValueError("an array has an unknown type")
        return np.frombuffer(blobs[tree["$blob"]], tree["dtype"]).reshape(tree["shape"])
    if isinstance(tree, dict):
        return {key: _unflatten(value, blobs) for key, value in tree.items()}
    return [_unflatten(item, blobs) for item in tree] if isinstance(tree, list) else tree
