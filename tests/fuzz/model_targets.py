"""Targets for what a model states: its recipe, an earlier format's fields, a decoder's stages."""

import copy
import json
import shutil
from contextlib import suppress
from dataclasses import asdict

import numpy as np
from mutations import alter, damage, forge
from targets import STORED, ServerModels, command

from fheformer import Client, EvaluationKeys, FHEFormerError, FHEModel, Request, Response, Server
from fheformer import _native as native
from fheformer.convert.recipes import choose_recipe
from fheformer.ir.native import compile_program, make_context
from fheformer.ir.program import Code, Instruction, Program
from fheformer.runtime.simulator import Simulator
from fheformer.serve.cache_store import CacheStore, OwnCaches
from fheformer.serve.limits import Limits
from fheformer.storage.recipes import recipe_from_json, recipe_hash

RELEASE = STORED.with_name("stored_release")


class Recipes:
    """A recipe that is accepted has to bootstrap, and to agree with its simulation."""

    def __init__(self, root):
        self.toy = json.loads(json.dumps(asdict(choose_recipe(10, 2, 40, insecure=True))))

    def __call__(self, random):
        entries = copy.deepcopy(self.toy)
        if random.random() < 0.5:
            alter(random, entries)
        else:  # near a sound recipe, where a missing rule would show
            numbers = [name for name, value in entries.items() if type(value) in (int, float)]
            for name in random.sample(numbers, random.randint(1, 3)):
                entries[name] += random.choice((-1, 1, 2, entries[name], 7 * entries[name]))
        try:
            recipe_hash(recipe := recipe_from_json(entries))
        except FHEFormerError:
            return False
        if not recipe.high:
            return False
        period = 2 << random.randrange(9)
        steps = [
            Instruction(Code.BOOTSTRAP, [0], [1], {"period": period, "bound": 1.0}),
            Instruction(Code.SHRINK, [1], [2], {"period": period, "bound": 64.0}),
        ]
        program, values = Program(recipe, period, [0], steps, [2]), np.linspace(-1, 1, period)
        context, compiled = make_context(recipe, 1), compile_program(program)
        secret = native.SecretKey(context)
        executor = native.Executor(context, compiled, secret.make_keys(compiled.key_specs()))
        (answer,), *_ = executor.run([secret.encrypt(values, 0)])
        simulated = Simulator(program).run(values[None, None])[0, 0]
        np.testing.assert_allclose(secret.decrypt_shrunk(answer, period, 64), simulated, atol=0.01)
        return True


class Upgrades(ServerModels):
    """A server's half as the release wrote it. The targets for its other files read format 1."""

    weights = (4, 1, 2)  # the last has every kind of split

    def prepare(self, folder):
        self.keys = {}


class Decoders:
    """Both halves in either format, a turn's messages, and the cache that the first turn left."""

    def __init__(self, root):
        self.old = shutil.copytree(RELEASE / "decoder", root / "old")
        self.new = shutil.copytree(self.old, root / "new")
        FHEModel.from_pretrained(self.old, insecure_log_degree=10).save_pretrained(self.new)
        caches = shutil.copytree(RELEASE / "decoder-state/caches", root / "caches")
        (self.cache,), self.caches = caches.iterdir(), CacheStore(caches, Limits())
        self.keys = EvaluationKeys.load(RELEASE / "keys/evaluation.keys")

    def __call__(self, random):
        folder, turn = random.choice((self.old, self.new)), random.randrange(2)
        names = ["client/client.fhe", "server/server.fhe"] * 2
        names += [f"request-{turn}", f"response-{turn}", *[self.cache] * turn]
        path, cache = folder / random.choice(names), self.cache.read_bytes()
        whole = path.read_bytes()
        path.write_bytes(random.choice([forge] * 9 + [damage])(random, whole))
        try:
            with suppress(FHEFormerError):
                return self.read(folder, path.name, turn, random)
            return False
        finally:
            path.write_bytes(whole)
            self.cache.write_bytes(cache)

    def read(self, folder, name, turn, random):
        client = Client.from_pretrained(folder, RELEASE / "keys/secret.key", allow_insecure=True)
        request, response = Request.load(folder / f"request-{turn}"), folder / f"response-{turn}"
        if name == "client.fhe":
            command("inspect", folder)
            client.encrypt("how do")
        if name in ("client.fhe", response.name):
            return bool(client.decrypt(Response.load(response)).results)
        if name == "server.fhe" and random.random() < 0.3:
            model = FHEModel.from_pretrained(folder, insecure_log_degree=10)
            return bool(model.simulate("how do").results)
        caches = OwnCaches(self.caches, self.cache.name.partition("-")[0], request)
        server = Server.from_pretrained(folder, self.keys, threads=1)
        return bool(client.decrypt(server.evaluate(request, progress=False, caches=caches)).results)


MODEL_TARGETS = {"recipes": Recipes, "upgrades": Upgrades, "decoders": Decoders}
