"""The runtime: RNS-CKKS, BFV for look-up tables, and TFHE. Bad arguments raise ValueError."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeAlias, overload

import numpy as np

from fheformer.ir.program import Instruction, KeySpec
from fheformer.ir.recipe import Recipe

_Counts: TypeAlias = tuple[int, int, int, int, int, int, int]  # as `ir.splits.Counts` names them

PASS_COST: float  # this and the other costs are those of csrc/rlwe/cost.hpp
PRODUCT_BITS: int  # of the largest entry that an OfflineProduct can hold
BOOTSTRAP_BOUNDS: tuple[float, float]
TABLE_SIZE: int  # BFV's plaintext modulus
TABLE_AMPLITUDE: float  # of what a table inside a bootstrap returns
TABLE_LOG_DEGREE: int
TABLE_LIMBS: int  # of memory, while a table is in use
SAMPLE_MODULUS: int
MOST_LABELS: int  # that a DECIDE picks among
TFHE_UNIT: int  # the phase of a digit 1
TFHE_TABLE_BITS: int  # of the widest index

def available_kernels() -> list[str]:
    """The kernel sets that this CPU runs, fastest first."""

def modulus_limit(degree: int) -> int:
    """The most bits of modulus that keep a dense secret of this degree at 128-bit security."""

def ntt_prime(bits: int, log_degree: int, taken: Sequence[int]) -> int:
    """The largest prime of this size that suits the ring and is not taken."""

def conversion_cost(sources: int, targets: int) -> float: ...
def division_cost(dropped: int, kept: int) -> float: ...
def key_product_cost(limbs: int, digits: int) -> float: ...
def chebyshev_series(x: np.ndarray, table: np.ndarray) -> np.ndarray:
    """The sum of table[k] * T_k(x), flat. The table's rows repeat along the flattened x."""

def transform_counts(terms: np.ndarray, inputs: int, outputs: int, giant_step: int) -> _Counts: ...
def dense_counts(
    outputs: int,
    inputs: int,
    columns: int,
    cyclic: bool,
    folded: bool,
    giant_step: int,
    copies: int,
) -> _Counts: ...
def bootstrap_counts(
    parameters: Parameters, period: int
) -> tuple[list[_Counts], _Counts, int, list[_Counts], int]:
    """Lowering stages, head, the trace's other rotations, other raising stages, spare primes."""

class InvalidRecipe(ValueError): ...

class Parameters:
    """A checked recipe, within the 128-bit limits unless it is `insecure`."""

    def __init__(self, recipe: Recipe) -> None: ...
    @property
    def degree(self) -> int: ...
    @property
    def log_failure(self) -> float:
        """log2 of a bound on the chance that a bootstrap leaves EvalMod's range."""

    @property
    def label_bytes(self) -> int: ...
    @property
    def tfhe_degree(self) -> int: ...
    @property
    def selection_noise(self) -> float:
        """The deviation, in turns, that each bit of an embedding's look-up adds."""

    def decision_noise(self, labels: int) -> float:
        """The same, that a DECIDE adds to the difference of two logits."""

    def scale(self, level: int) -> float: ...
    def bootstrap_rounding(
        self, period: int, bound: float
    ) -> tuple[float, list[tuple[int, float]]]:
        """As `RoundingNoise` in csrc/ckks/bootstrap.hpp."""

    def switch_cost(self, low: int, high: int) -> tuple[int, float, float]:
        """On that many primes: the special ones, and the costs of decomposing and multiplying."""

    def ciphertext_bytes(self, primes: int, seeded: bool) -> int: ...
    def shrunk_bytes(self, period: int, bound: float) -> int: ...
    def key_bytes(self, spec: KeySpec) -> int: ...
    def key_limbs(self, spec: KeySpec) -> int: ...
    def key_modulus_bits(self, spec: KeySpec) -> float: ...

class DeviceFault(Exception):
    """A GPU cannot be opened, has failed, or is full."""

class DeviceMissing(DeviceFault): ...

class Gpu:
    """One device's memory and queue, which any number of contexts may share."""

    @staticmethod
    def cuda(compilers: list[str], most_bytes: int) -> Gpu: ...
    @staticmethod
    def opencl(only_gpus: bool, most_bytes: int) -> Gpu: ...
    @property
    def name(self) -> str: ...
    def reserved_bytes(self) -> int: ...
    def capacity_bytes(self) -> int:
        """What is reserved, and what more could be."""

    def self_test(self, kernel: str, threads: int, log_degree: int, only: str = "") -> None: ...
    def time_key_switch(self, kernel: str, threads: int) -> tuple[float, float]:
        """The seconds here, and on the CPU."""

    def set_timed(self, timed: bool) -> None:
        """Wait for each launch, so that the counts have each kernel's seconds."""

    def take_counts(self) -> dict[str, Any]:
        """Launches and bytes by kernel, and the copies between memories, since the last call."""

def rehearse_on_gpu(
    programs: list[Program], threads: int, gpu: Gpu | None
) -> tuple[list[dict[str, Any]], int, int]:
    """Each one's counts, the memory of their keys, and all memory. With no `gpu`, nothing runs."""

def compile_for_cuda(library: str, architecture: int) -> str:
    """The kernels' PTX, from this NVRTC."""

class Context:
    """Tables, memory and threads for one set of parameters. An empty `kernel` is the fastest."""

    def __init__(
        self, parameters: Parameters, kernel: str, threads: int, gpu: Gpu | None = None
    ) -> None: ...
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
        """The main secret's, the response secret's, and TFHE's if it has one."""

    @property
    def has_tfhe(self) -> bool: ...
    def encrypt_entries(self, entries: Sequence[int], count: int) -> bytes:
        """The selectors for each token's entry, among `count`."""

    def decrypt_label(self, data: bytes) -> int: ...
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
    @property
    def selector_bytes(self) -> int: ...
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
    ) -> tuple[list[bytes], list[float], int, float, list[float]]:
        """The outputs, and the rest of a `Measurement`: seconds, key switches, work and spans."""

class Evaluation:
    """One batch, step by step. With a `start`, its live registers await `restore`."""

    def __init__(
        self,
        executor: Executor,
        request: Sequence[bytes],
        start: int = 0,
        carried: Sequence[bytes] = (),
    ) -> None: ...
    def run(
        self, end: int, progress: Callable[[int], object] | None = None, spare_limbs: int = 0
    ) -> None:
        """Run the instructions before `end`. What they read must be in memory.

        Independent ones run side by side, as far as `spare_limbs` more of memory allow.
        """

    def live(self) -> list[int]:
        """The registers that are written and still needed. Inputs stay in the request."""

    def saved_size(self, register: int) -> int: ...
    def save(self, register: int) -> bytes: ...
    def drop(self, register: int) -> None: ...
    def restore(self, register: int, data: bytes) -> None: ...
    def output(self, index: int) -> bytes: ...
    def measurement(self) -> tuple[list[float], int, float, list[float]]: ...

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

SEARCH_RESPONSE_BITS: int
FETCH_PLAIN_BITS: int
FETCH_LONGEST_SIDE: int

class SmallRing:
    """The ring of csrc/search/. Whatever takes bytes raises ValueError for malformed ones."""

    def __init__(
        self, degree: int, prime: int, insecure: bool, kernel: str, threads: int
    ) -> None: ...
    degree: int
    prime: int
    query_bytes: int
    response_bytes: int

class SearchSecret:
    """A new one, or else the secret of the responses under `key`."""

    def __init__(self, ring: SmallRing, key: SecretKey = ...) -> None: ...
    def expansion_keys(self, count: int) -> bytes:
        """Return those that reach so many coefficients."""
    def encrypt(self, message: np.ndarray) -> bytes: ...
    def decrypt(self, responses: bytes) -> np.ndarray:
        """Return int32 coefficients, with their noise, modulo 2^SEARCH_RESPONSE_BITS."""

class ScoreTable:
    def __init__(self, ring: SmallRing, features: int, blocks: int) -> None: ...
    def set_block(self, block: int, vectors: np.ndarray) -> None:
        """`vectors` is int16 [up to the ring's degree, features]."""
    def score(self, keys: bytes, query: bytes) -> bytes: ...
    def score_outputs(self, keys: bytes, outputs: list[bytes], periods: list[int]) -> bytes: ...

class FetchTable:
    def __init__(self, ring: SmallRing, rows: int, columns: int, width: int) -> None: ...
    def set_cells(self, first: int, cells: bytes) -> None: ...
    def fetch(self, keys: bytes, queries: bytes) -> bytes: ...

class TfheContext:
    """An integer is uint64 [digits, degree + 1]: each digit's mask, and then its body."""

    def __init__(self, insecure: bool, kernel: str, threads: int) -> None: ...
    @property
    def degree(self) -> int: ...
    @property
    def key_bytes(self) -> int: ...
    @property
    def public_key_bytes(self) -> int: ...
    @property
    def bootstrap_variance(self) -> float: ...
    def index_bytes(self, bits: int) -> int: ...
    def encrypt_table(self, public_key: bytes, table: np.ndarray, bits: int) -> np.ndarray: ...
    def look_up(self, table: np.ndarray, indices: Sequence[bytes], bits: int) -> np.ndarray:
        """The indices have `bits` each, and the first is the lowest part of the place."""

class TfheSecret:
    def __init__(self, context: TfheContext, bits: np.ndarray = ...) -> None: ...
    def bits(self) -> np.ndarray: ...
    def encrypt(self, value: int, bits: int) -> np.ndarray: ...
    def phases(self, x: np.ndarray, bits: int) -> list[int]: ...
    def encrypt_index(self, value: int, bits: int) -> bytes: ...
    def public_key(self) -> bytes: ...
    def make_keys(self) -> bytes: ...

class Integers:
    """csrc/tfhe/integers.hpp."""

    def __init__(self, context: TfheContext, keys: bytes) -> None: ...
    def add(self, a: np.ndarray, b: np.ndarray, bits: int, signed: bool) -> np.ndarray: ...
    def less(self, a: np.ndarray, b: np.ndarray, bits: int) -> np.ndarray: ...
    def equal(self, a: np.ndarray, b: np.ndarray, bits: int) -> np.ndarray: ...
    def maximum(self, a: np.ndarray, b: np.ndarray, bits: int) -> np.ndarray: ...
    def relu(self, x: np.ndarray, bits: int) -> np.ndarray: ...
    def apply(self, x: np.ndarray, table: np.ndarray, bits: int) -> np.ndarray: ...
    def bootstrap(self, x: np.ndarray, table: Sequence[int]) -> np.ndarray:
        """Of one digit that may hold four bits, through 16 entries."""
