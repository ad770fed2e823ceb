"""The names that the Python reference shows, with their members. A test checks the docstrings."""

from fheformer import commands

_FILE = ["save", "load"]

PUBLIC: dict[str, dict[str, list[str]]] = {
    "Models": {
        "fheformer.pipeline": [],
        "fheformer.FHEModel": [
            *("from_pretrained", "save_pretrained", "connect", "simulate", "simulate_positions"),
            *("reference", "tokenize", "detokenize"),
        ],
        "fheformer.convert.options.ConversionOptions": [],
        "fheformer.Outputs": ["logits", "labels", "status", "to_pandas"],
        "fheformer.read_texts": [],
    },
    "Clients and servers": {
        "fheformer.Client": [
            *("from_pretrained", "from_url", "generate_keys", "save_secret_key", "tokenize"),
            *("encrypt", "decrypt"),
        ],
        "fheformer.runtime.remote.client.RemoteClient": [
            *("query", "generate", "evaluate", "submit", "status", "result", "delete", "jobs"),
            *("key_sets", "delete_keys", "close"),
        ],
        "fheformer.Server": ["from_pretrained", "evaluate"],
        "fheformer.EvaluationKeys": _FILE,
        "fheformer.Request": _FILE,
        "fheformer.Response": _FILE,
        "fheformer.Searcher": ["search", "find", "close"],
        "fheformer.Backend": ["open", "encrypt", "evaluate", "decrypt"],
    },
    "Commands": {f"fheformer.commands.{name}": [] for name in commands.__all__},
    "Students": {"fheformer.distill.load": []},
    "Look-up tables": {
        "fheformer.lut.SecretKey": ["generate_keys", "encrypt", "decrypt", *_FILE],
        "fheformer.lut.Evaluator": ["apply", "apply_many"],
        "fheformer.lut.Grid": ["covering"],
        "fheformer.lut.EvaluationKeys": _FILE,
        "fheformer.lut.EncryptedArray": _FILE,
    },
    "Integers": {
        "fheformer.tfhe.SecretKey": [
            *("generate_keys", "public_key", "encrypt", "encrypt_indices", "decrypt", *_FILE),
        ],
        "fheformer.tfhe.Evaluator": ["add", "maximum", "less", "equal", "relu", "apply"],
        "fheformer.tfhe.PublicKey": ["encrypt_table", *_FILE],
        "fheformer.tfhe.look_up": [],
        "fheformer.tfhe.EvaluationKeys": _FILE,
        "fheformer.tfhe.EncryptedInt": _FILE,
        "fheformer.tfhe.EncryptedIndices": _FILE,
        "fheformer.tfhe.EncryptedTable": _FILE,
    },
}
