"""One target for each parser. A round ends in an answer or in our own error, or it fails."""

import asyncio
import io
import json
import shutil
import zipfile
import zlib
from contextlib import ExitStack, redirect_stderr, redirect_stdout, suppress
from dataclasses import replace
from functools import cached_property
from pathlib import Path

import httpx2
import numpy as np
import openpyxl
import pyarrow as pa
from mutations import NUMBERS, alter, damage, forge
from pyarrow import parquet

from fheformer import Client, EvaluationKeys, FHEFormerError, Request, Server, _native, lut, tfhe
from fheformer.cli.main import main
from fheformer.inputs.files.reader import read_examples, read_texts
from fheformer.ir.native import compile_program, make_context, native_parameters
from fheformer.ir.program import Code, Instruction
from fheformer.runtime.offline_product import ProductClient, ProductServer
from fheformer.runtime.recovery import Answer
from fheformer.runtime.remote.token_files import read_tokens
from fheformer.scoring.journal import Journal
from fheformer.serve.limits import Limits
from fheformer.serve.routes import make_app
from fheformer.serve.service import Service
from fheformer.serve.tokens import Gate
from fheformer.storage.model_files import ServerModel

STORED = Path(__file__).parents[1] / "stored"
STORED_TABLES = STORED.with_name("stored_tables")
STORED_INTEGERS = STORED.with_name("stored_integers")
TOKEN = "0123456789abcdef"


def command(*arguments):
    """Return whether it answered."""
    errors = io.StringIO()
    with redirect_stdout(io.StringIO()), redirect_stderr(errors):
        code = main(list(map(str, arguments)))
    assert (code == 1) == ("fheformer: error: " in errors.getvalue())
    return code != 1


class Files:
    """Damages one file of a stored conversion, and runs the commands that read it."""

    names = ()
    weights = (8, 1, 1)  # the others bootstrap, which is slow

    def __init__(self, root):
        self.folders = [shutil.copytree(folder, root / folder.name) for folder in STORED.iterdir()]
        self.folders.sort()
        for folder in self.folders:
            self.prepare(folder)

    def prepare(self, folder):
        client = Client.from_pretrained(folder, folder / "secret.key", allow_insecure=True)
        client.generate_keys(progress=False).save(folder / "evaluation.keys")

    def __call__(self, random):
        (folder,) = random.choices(self.folders, self.weights)
        path = folder / random.choice(self.names)
        whole, sealed = path.read_bytes(), random.random() < 0.9
        path.write_bytes(data := (forge if sealed else damage)(random, whole))
        try:
            answered = self.read(folder, path.name, random)
        finally:
            path.write_bytes(whole)
        assert sealed or data == whole or not answered, "damage went unnoticed"
        return answered

    def read(self, folder, name, random):
        client = ["--key", folder / "secret.key", "--allow-insecure", "--threads", 1]
        request, response = folder / "request", folder / "response"
        if name == "client.fhe":
            command("keygen", folder, "-o", folder / "keys", "--force", *client[2:])
        if name in ("client.fhe", "secret.key"):
            request = folder / "new request"
            command("decrypt", folder, response, *client)
            if not command("encrypt", folder, "--text", "good film", "-o", request, *client):
                return False
        if name != "response":
            response, keys = folder / "new response", ["--keys", folder / "evaluation.keys"]
            if not command("evaluate", folder, request, *keys, "-o", response, "--threads", 1):
                return False
        return command("decrypt", folder, response, *client, *["--json"] * random.randrange(2))


class ClientModels(Files):
    names = ("client/client.fhe",)

    def read(self, folder, name, random):
        command("inspect", folder)
        return super().read(folder, name, random)


class Pictures(Files):
    names = ("server/server.fhe",)
    weights = (1, 1, 4)  # the last has a record

    def read(self, folder, name, random):
        return command("inspect", folder, "--html", folder / "page.html", "--threads", 1)


class Keys(Files):
    names = ("evaluation.keys", "evaluation.keys", "secret.key")


class Messages(Files):
    names = ("request", "request", "response")


class ServerModels(Files):
    """A program that still loads gets the keys that it asks for, and runs."""

    names = ("server/server.fhe",)

    def prepare(self, folder):
        """Append the operations that the stored program lacks."""
        model = ServerModel.load(folder)
        steps, table = model.stages.start.instructions, np.linspace(-0.2, 0.2, 8).reshape(4, 2)
        x = next(step for step in steps if step.op is Code.MULTIPLY).inputs[0]

        def emit(op, inputs, level, outputs=1, **attrs):
            first = steps[-1].outputs[-1] + 1
            steps.append(Instruction(op, inputs, [*range(first, first + outputs)], attrs, level))
            return first

        if model.stages.start.packet_bounds:
            x = emit(Code.BOOTSTRAP, [x, x], 2, 2, period=8, bound=4.0)
            emit(Code.LOOK_UP, [x], 0, period=8, table=np.arange(65537, dtype=np.int32))
        emit(Code.POLYNOMIAL, [x], 0, 2, coefficients=table, guard_depth=2)
        terms = np.array([[0, 0, 0], [0, 0, 1], [1, 0, 2], [1, 0, -1]])
        y = emit(Code.TRANSFORM, [x], 1, 2, terms=terms, diagonals=table * 1j, giant_step=2)
        emit(Code.TWICE_REAL, [emit(Code.JOIN, [y, y + 1], 1)], 1)
        emit(Code.LOWER, [y], 0)
        specs = compile_program(model.stages.start).key_specs()
        limbs = sum(map(native_parameters(model.info.recipe).key_limbs, specs))
        memory = 8 * limbs << model.info.recipe.log_degree
        forecast = replace(model.info.forecast, key_specs=specs, key_memory_bytes=memory)
        replace(model, info=replace(model.info, forecast=forecast)).save(folder / "server")
        self.keys = {}

    def read(self, folder, name, random):
        with suppress(FHEFormerError):
            model, request = ServerModel.load(folder), Request.load(folder / "request")
            specs, parameters = compile_program(model.stages.start).key_specs(), model.info.recipe
            if (wanted := (parameters, *specs)) not in self.keys:
                self.keys = dict(list(self.keys.items())[-8:])
                self.keys[wanted] = _native.SecretKey(make_context(parameters, 1)).make_keys(specs)
            keys = EvaluationKeys(self.keys[wanted], parameters, request.key_id)
            response = Server(model, keys, threads=1).evaluate(request, progress=False)
            client = Client.from_pretrained(folder, folder / "secret.key", allow_insecure=True)
            return bool(client.decrypt(response).status)
        return False


class Products:
    """The four messages of the offline/online product."""

    def __init__(self, root):
        self.server = ProductServer(np.linspace(-1, 1, 3 * 1500).reshape(3, -1), 5, 1, threads=1)
        self.client = ProductClient(self.server.terms, threads=1)

    def __call__(self, random):
        server, client, turn = self.server, self.client, random.randrange(4)

        def sent(index, data):
            return damage(random, data, random.random() < 0.2) if index == turn else data

        with suppress(FHEFormerError):
            accepted = server.accept(sent(1, client.prepare(sent(0, server.encrypted_weights))))
            product = server.multiply(accepted, sent(2, client.mask(np.ones((5, 3)))))
            return client.decrypt(sent(3, product)).shape == (5, 1500)
        return False


class Tables:
    """The three files of `fheformer.lut`."""

    def __init__(self, root):
        self.folder = shutil.copytree(STORED_TABLES, root / "tables")

    def __call__(self, random):
        secret, keys, x = (self.folder / name for name in ("secret.key", "table.keys", "array"))
        path = random.choice([secret, keys, x, x])
        whole = path.read_bytes()
        path.write_bytes(random.choice([forge, forge, damage])(random, whole))
        try:
            key, array = lut.SecretKey.load(secret, allow_insecure=True), lut.EncryptedArray.load(x)
            evaluator = lut.Evaluator(lut.EvaluationKeys.load(keys), threads=1)
            return key.decrypt(evaluator.apply(abs, array)).shape == array.shape
        except FHEFormerError:
            return False
        finally:
            path.write_bytes(whole)


class Integers:
    """The six files of `fheformer.tfhe`."""

    def __init__(self, root):
        self.folder = shutil.copytree(STORED_INTEGERS, root / "integers")

    def __call__(self, random):
        folder, toy = self.folder, {"allow_insecure": True}
        path = random.choice(sorted(folder.iterdir()))
        whole = path.read_bytes()
        path.write_bytes(random.choice([forge, forge, damage])(random, whole))
        try:
            key = tfhe.SecretKey.load(folder / "secret.key", **toy)
            evaluator = tfhe.Evaluator(tfhe.EvaluationKeys.load(folder / "integer.keys"), threads=1)
            tfhe.PublicKey.load(folder / "public.key", **toy).encrypt_table([1], 1, threads=1)
            table = tfhe.EncryptedTable.load(folder / "table")
            found = tfhe.look_up(table, tfhe.EncryptedIndices.load(folder / "indices"), threads=1)
            x = tfhe.EncryptedInt.load(folder / "integer")
            return key.decrypt(evaluator.less(evaluator.relu(x), found)) in (0, 1)
        except FHEFormerError:
            return False
        finally:
            path.write_bytes(whole)


class Texts:
    """Input files, on into the tokenizer; token files; and a run's progress file."""

    def __init__(self, root):
        self.root, table = root, io.BytesIO()
        rows = [{"text": "a, b", "text_pair": 'c "d"', "label": n} for n in (0, 1)]
        parquet.write_table(pa.Table.from_pylist(rows), table)
        book, self.workbook = openpyxl.Workbook(), io.BytesIO()
        for cells in (rows[0], *(row.values() for row in rows)):
            book.active.append(list(cells))
        book.save(self.workbook)
        self.entries = [{"kind": "fheformer glue progress, version 1"}, [0, [0.5, 1.0]], [1, None]]
        self.rows, self.samples = (
            rows,
            {
                "a.txt": b"good film\r\nbad\n\n",
                "a.csv": b'Title\ntext,text_pair,label\n"a, b","c ""d""",0\ne,f,1\n',
                "b.csv": "text;label\ngood;1\n".encode("utf-16"),
                "a.tsv": b'index\tsentence1\tsentence2\tlabel\n0\t"a\tb\tentailment\n',
                "c.csv": "text,label\r\n“naïve” café,1\r\n".encode("cp1252"),
                "b.txt": b'id\ttext\tstars\n1\t"a, ""b"""\t5\n2\tc\t1\n',
                "b.json": b'{"text": {"0": "a", "1": "b"}, "label": {"0": 0, "1": 1}}',
                "a.xlsx": self.workbook.getvalue(),
                "a.parquet": table.getvalue(),
                "tokens": f"first {TOKEN} # mine\n{TOKEN}0\n".encode(),
            },
        )
        journal = Journal(root / "progress.db", {"model": "a"})
        journal.add(0, Answer(np.ones(2)))
        self.samples["progress.db"] = journal.path.read_bytes()
        self.client = Client.from_pretrained(STORED / "1-packets", allow_insecure=True)

    def __call__(self, random):
        name = random.choice([*self.samples, "a.json", "a.jsonl", "progress"])
        if (data := self.samples.get(name)) is None:
            tree = json.loads(json.dumps(self.entries if name == "progress" else self.rows))
            alter(random, tree)
            lines = [json.dumps(entry).encode() for entry in ([tree] if name == "a.json" else tree)]
            sealed = (b"%08x %s" % (zlib.crc32(line), line) for line in lines)
            data = b"\n".join(sealed if name == "progress" else lines) + b"\n"
        path = self.root / name
        path.write_bytes(
            damage(random, data) if name in self.samples or random.random() < 0.5 else data
        )
        if name == "a.xlsx" and random.random() < 0.9:  # inside the archive, past its checksums
            with zipfile.ZipFile(self.workbook) as old, zipfile.ZipFile(path, "w") as new:
                chosen = random.choice([*old.namelist(), *["xl/worksheets/sheet1.xml"] * 8])
                for part in old.namelist():
                    content = old.read(part)
                    new.writestr(part, damage(random, content) if part == chosen else content)
        with suppress(FHEFormerError):
            if name.startswith("progress"):
                answers = Journal(path, {}).answers.values()
                assert all(x.values is None or x.values.dtype.kind == "f" for x in answers)
            elif name == "tokens":
                Gate(read_tokens(path))
            else:
                self.client.tokenize(read_texts(path), truncate=True)
                read_examples(path)
            return True
        return False


class Routes(ExitStack):
    """Calls to the server's application in this process, with its worker running."""

    def __init__(self, root):
        super().__init__()
        self.folder = STORED / "1-large-requests"
        limits = Limits(max_keys=10**6, key_memory_gib=0.01)
        self.service = Service(self.folder, root / "state", limits, 1)
        self.enter_context(self.service.running())
        self.app = make_app(self.service, Gate({TOKEN: "first"}))

    @cached_property
    def files(self):
        return {name: (self.folder / name).read_bytes() for name in ("request", "evaluation.keys")}

    def __call__(self, random):
        return asyncio.run(self.exchange(random))

    async def exchange(self, random):
        async def call(method, route, content=b"", **query):
            headers = {"authorization": f"Bearer {TOKEN}".encode(), "host": b"localhost"}
            headers["content-length"] = b"%d" % len(content)
            parts = {"route": route.encode(), **headers}
            if random.random() < 0.1:
                part = random.choice(list(parts))
                parts[part] = damage(random, parts[part])
            if query and random.random() < 0.2:
                query[random.choice(list(query))] = random.choice([*NUMBERS, "", "1e3", "x"])
            path = "/" + "".join(
                f"%{b:02x}" if b != 47 else "/" for b in parts.pop("route")[1:9999]
            )
            reply = await client.request(method, path, content=content, headers=parts, params=query)
            assert reply.status_code < 500, reply.text
            assert reply.status_code < 400 or reply.json()["error"]
            return reply

        def sent(name):
            change = random.choice([forge, damage, None, None, None, None])
            return change(random, self.files[name]) if change else self.files[name]

        transport = httpx2.ASGITransport(self.app)
        async with httpx2.AsyncClient(transport=transport, base_url="http://localhost") as client:
            keys, request = sent("evaluation.keys"), sent("request")
            route = f"/v1/keys/{Request.load(self.folder / 'request').key_id}"
            job, cut = f"/v1/jobs/{request[-32:].hex()[:32]}", random.randint(0, len(keys))
            await call("GET", random.choice(["/v1/model", "/v1/model/client.fhe", "/metrics"]))
            await call("DELETE", route)
            await call("PUT", route, keys[:cut], size=len(keys))
            await call("PUT", route, keys[cut:], size=len(keys), offset=cut)
            await call("PUT", job, request)
            while len(self.service.jobs) and self.service.worker.is_alive():
                await asyncio.sleep(0.001)
            assert self.service.worker.is_alive()
            assert "tell its operator" not in (await call("GET", job)).text
            answered = (await call("GET", f"{job}/result")).status_code == 200
            for _ in range(3):
                await call("DELETE", job)
            return answered


PARSER_TARGETS = {
    "server-model": ServerModels,
    "client-model": ClientModels,
    "keys": Keys,
    "messages": Messages,
    "products": Products,
    "pictures": Pictures,
    "tables": Tables,
    "integers": Integers,
    "texts": Texts,
    "routes": Routes,
}
