"""Exact functions of encrypted integers, and look-ups in large private tables. See docs/tfhe.md."""

from fheformer.tfhe.evaluator import Evaluator, look_up
from fheformer.tfhe.keys import EvaluationKeys, PublicKey, SecretKey
from fheformer.tfhe.values import EncryptedIndices, EncryptedInt, EncryptedTable

__all__ = [
    "EncryptedIndices",
    "EncryptedInt",
    "EncryptedTable",
    "EvaluationKeys",
    "Evaluator",
    "PublicKey",
    "SecretKey",
    "look_up",
]
