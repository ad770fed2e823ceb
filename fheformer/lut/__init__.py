"""Any function of an encrypted array, exactly, on a grid of 512 points. See docs/tables.md."""

from fheformer.lut.arrays import EncryptedArray
from fheformer.lut.evaluator import Evaluator
from fheformer.lut.grid import Grid
from fheformer.lut.keys import EvaluationKeys, SecretKey

__all__ = ["EncryptedArray", "EvaluationKeys", "Evaluator", "Grid", "SecretKey"]
