"""The runtime: RNS-CKKS, and BFV for look-up tables. Bad arguments raise ValueError."""

from collections.abc import Callable, Iterable, Sequence
from typing import TypeAlias, overload

import numpy as np

from fheformer.ir.program import Instruction, KeySpec

# (terms, decompositions, baby rotations, giant rotations, period) of a linear transform.
_Counts: TypeAlias = tuple[int, int, int, int, int]

BASE_PRIMES: int  # primes at level 0
EVAL_MOD_PRIMES: int
EVAL_MOD_DEGREE: int
MESSAGE_RATIO: float
PRODUCT_BITS: int  # of the largest entry that an OfflineProduct can hold
BOOTSTRAP_BOUNDS: tuple[float, float]
TABLE_SIZE: int  # BFV's plaintext modulus
TABLE_AMPLITUDE: float  # of what a table inside a bootstrap returns
TABLE_LOG_DEGREE: int
TABLE_LIMBS: int  # of memory, while a table is in use
SAMPLE_MODULUS: int

def available_kernels() -> list[str]:
    """The kernel sets that this CPU runs, fastest first."""

def modulus_limit(degree: int) -> int:
    """The most bits of modulus that keep a dense secret of this degree at 128-bit security."""

def chebyshev_series(x: np.ndarray, table: np.ndarray) -> np.ndarray:
    """The sum of table[k] * T_k(x), flat. The table's rows repeat along the flattened x."""

def transform_counts(terms: np.ndarray, inputs: int, outputs: int) -> _Counts: ...
def dense_counts(
    outputs: int, inputs: int, columns: int, cyclic: bool, folded: bool
) -> _Counts: ...
def bootstrap_counts(
    parameters: Parameters, period: int
) -> tuple[list[_Counts], _Counts, int, list[_Counts]]:
    """The lowering stages, the head, the trace's other rotations, and the other raising stages."""

class Parameters:
    """A validated modulus chain, within the 128-bit limit unless `insecure`."""

    def __init__(
        self,
        log_degree: int,
        low: Sequence[int],
        high: Sequence[int],
        special: Sequence[int],
        insecure: bool = False,
    ) -> None: ...
    @staticmethod
    def choose(
        log_degree: int,
        levels: int,
        scale_bits: int,
        bootstraps: bool = True,
        insecure: bool = False,
    ) -> Parameters: ...
    @property
    def log_degree(self) -> int: ...
    @property
    def degree(self) -> int: ...
    @property
    def slots(self) -> int: ...
    @property
    def levels(self) -> int: ...
    @property
    def insecure(self) -> bool: ...
    @property
    def low(self) -> list[int]: ...
    @property
    def high(self) -> list[int]: ...
    @property
    def special(self) -> list[int]: ...
    def scale(self, level: int) -> float: ...
    def switch_shape(self, low: int, high: int) -> tuple[int, list[int], int]:
        """Of a key switch on that many primes: special primes, each lift's primes, and digits."""

    def ciphertext_bytes(self, primes: int, seeded: bool) -> int: ...
    def shrunk_bytes(self, period: int, bound: float) -> int: ...
    def key_bytes(self, spec: KeySpec) -> int: ...
    def key_limbs(self, spec: KeySpec) -> int: ...
    def key_modulus_bits(self, spec: KeySpec) -> float: ...

class Context:
    """Tables, memory and threads for one set of parameters. An empty `kernel` is the fastest."""

    def __init__(self, parameters: Parameters, kernel: str, threads: int) -> None: ...
    def division_seconds(self) -> float:
        """The time, measured now, of dividing a pair on the low primes by all special ones."""

    @property
    def kernel(self) -> str: ...
    @property
    def threads(self) -> int: ...

class EvaluationKeys:
    def __init__(self, parameters: Parameters) -> None: ...
    def specs(self) -> list[KeySpec]: ...
    def export_key(self, context: Context, spec: KeySpec) -> bytes: ...
    def import_key(self, context: Context, spec: KeySpec, data: bytes) -> None: ...

class SecretKey:
    """Drawn from the system's randomness, or restored from its coefficients."""

    def __init__(self, context: Context, coefficients: np.ndarray = ...) -> None: ...
    def coefficients(self) -> np.ndarray:
        """The main secret's, and then the response secret's."""

    def encrypt(self, values: np.ndarray, level: int) -> bytes: ...
    def encrypt_packet(self, values: np.ndarray, bounds: Sequence[float]) -> bytes:
        """One period for each bound, up to the ring's degree in all."""

    def decrypt_shrunk(self, data: bytes, period: int, bound: float) -> np.ndarray: ...
    def decrypt(self, data: bytes, level: int, period: int) -> np.ndarray:
        """One period of a program's output, which was at `level`."""

    def make_keys(
        self, specs: Sequence[KeySpec], progress: Callable[[int], object] | None = None
    ) -> EvaluationKeys: ...

class Program:
    def __init__(
        self,
        parameters: Parameters,
        input_levels: Sequence[int],
        instructions: Iterable[Instruction],
        outputs: Sequence[int],
    ) -> None: ...
    def key_specs(self) -> list[KeySpec]: ...

class Executor:
    def __init__(
        self,
        context: Context,
        program: Program,
        keys: EvaluationKeys,
        sibling: Executor | None = None,
    ) -> None: ...
    def run(
        self, request: Sequence[bytes], progress: Callable[[int], object] | None = None
    ) -> tuple[list[bytes], list[float], int, dict[int, float]]:
        """The outputs, and the rest of a `Measurement`: seconds, key switches and loops."""

class Evaluation:
    """One batch, step by step. With a `start`, its live registers await `restore`."""

    def __init__(
        self,
        executor: Executor,
        request: Sequence[bytes],
        start: int = 0,
        carried: Sequence[bytes] = (),
    ) -> None: ...
    def run(self, end: int, progress: Callable[[int], object] | None = None) -> None:
        """Run the instructions before `end`. What they read must be in memory."""

    def live(self) -> list[int]:
        """The registers that are written and still needed. Inputs stay in the request."""

    def saved_size(self, register: int) -> int: ...
    def save(self, register: int) -> bytes: ...
    def drop(self, register: int) -> None: ...
    def restore(self, register: int, data: bytes) -> None: ...
    def output(self, index: int) -> bytes: ...
    def measurement(self) -> tuple[list[float], int, dict[int, float]]: ...

class TableParameters:
    """csrc/bfv/parameters.hpp: of a ring, or of the one that goes with CKKS parameters."""

    @overload
    def __init__(self, log_degree: int, insecure: bool) -> None: ...
    @overload
    def __init__(self, parameters: Parameters) -> None: ...
    @property
    def degree(self) -> int: ...
    @property
    def sample_degree(self) -> int: ...
    @property
    def switch_noise(self) -> float: ...
    @property
    def input_noise(self) -> float: ...
    @property
    def key_bytes(self) -> int: ...
    @property
    def primes(self) -> list[int]: ...

class TableContext:
    def __init__(self, parameters: TableParameters, kernel: str, threads: int) -> None: ...

class SampleKey:
    """A ciphertext is a body and a mask, in coefficients modulo SAMPLE_MODULUS."""

    def __init__(self, context: TableContext, coefficients: np.ndarray = ...) -> None: ...
    def coefficients(self) -> np.ndarray: ...
    def encrypt(self, phases: np.ndarray) -> tuple[np.ndarray, np.ndarray]: ...
    def decrypt(self, body: np.ndarray, mask: np.ndarray) -> np.ndarray: ...
    def make_keys(self) -> bytes: ...

class LookUp:
    def __init__(self, context: TableContext, keys: bytes) -> None: ...
    def apply(
        self,
        masks: np.ndarray,
        bodies: np.ndarray,
        places: np.ndarray,
        tables: Sequence[np.ndarray],
    ) -> list[tuple[np.ndarray, np.ndarray]]:
        """For each table, a ciphertext with the entry for sample i in coefficient i."""

class OfflineProduct:
    """One party of csrc/ckks/offline_product.hpp, with a new secret. Matrices are int64."""

    def __init__(self, rows: int, inputs: int, outputs: int, kernel: str, threads: int) -> None: ...
    def encrypt_weights(self, weights: np.ndarray) -> bytes: ...
    def prepare(self, encrypted_weights: bytes) -> bytes: ...
    def strip(self, prepared: bytes) -> bytes: ...
    def mask(self, inputs: np.ndarray) -> bytes: ...
    def multiply(self, stripped: bytes, masked: bytes) -> bytes: ...
    def decrypt(self, product: bytes) -> np.ndarray: ...
