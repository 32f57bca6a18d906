from collections.abc import Callable
from typing import Any, TypeAlias, TypedDict, overload

import numpy as np
from numpy.typing import NDArray

_Ints: TypeAlias = NDArray[np.int64]
_Floats: TypeAlias = NDArray[np.float64]
_Bools: TypeAlias = NDArray[np.bool_]

_PerInput: TypeAlias = float | NDArray[Any]

class _Results(TypedDict):
    starts: _Ints
    dead_end_starts: _Ints
    thresholds: _Floats
    token_starts: _Ints
    log_probs: _Floats
    scores: _Floats
    finished: _Bools
    tokens: NDArray[np.int32]
    token_log_probs: _Floats
    dead_end_log_probs: _Floats

class _Explored(TypedDict):
    parents: _Ints
    tokens: _Ints
    log_probs: _Floats
    gumbels: _Floats
    survived: _Bools

class _Leaf(TypedDict):
    id: int
    log_prob: float
    gumbel: float

MOST_THREADS: int

def instruction_set() -> str: ...
def instruction_sets() -> list[str]: ...
def usable_cpus() -> int: ...
def spread_seed(seed: int, start: int, count: int) -> NDArray[np.uint64]: ...
def fail_running_step(error: BaseException, /) -> bool: ...
def pad_tokens(tokens: NDArray[np.int32], starts: _Ints) -> _Ints: ...
def sequence_ids(tokens: NDArray[np.int32], starts: _Ints) -> _Ints: ...
def prefix_ids(tokens: NDArray[np.int32], starts: _Ints) -> _Ints: ...
def pad_log_probs(log_probs: _Floats, starts: _Ints) -> _Floats: ...

class Trie:
    def __init__(self, tokens: NDArray[np.uint32], starts: _Ints, /) -> None: ...
    @staticmethod
    def from_storage(
        first_child: NDArray[Any], tokens: NDArray[Any], width: int, positions: NDArray[Any]
    ) -> Trie: ...
    def storage(self) -> dict[str, Any]: ...
    def without(self, tokens: _Ints, starts: _Ints, /) -> Trie: ...
    def locate(self, tokens: _Ints, starts: _Ints, /) -> _Ints: ...
    def list(self, after: _Ints, most: int) -> tuple[NDArray[np.uint32], _Ints]: ...
    def list_removed(self) -> tuple[NDArray[np.uint32], _Ints]: ...
    @property
    def sequence_count(self) -> int: ...
    @property
    def depth(self) -> int: ...
    @property
    def nbytes(self) -> int: ...

class NativeStep:
    @overload
    def __init__(self, capsule: object, /) -> None: ...
    @overload
    def __init__(
        self, function: int, context: int, vocab_size: int, dtype: int, needs_tokens: bool, /
    ) -> None: ...

class Penalties:
    def __init__(
        self,
        *,
        repetition: float,
        presence: float,
        frequency: float,
        no_repeat_ngram: int,
        biased_tokens: NDArray[np.uint32],
        biases: _Floats,
        prompt_tokens: NDArray[np.uint32],
        prompt_starts: _Ints,
    ) -> None: ...

class Inputs:
    def __init__(
        self,
        *,
        count: int,
        k: _PerInput,
        max_length: _PerInput,
        min_length: _PerInput,
        start_token: _PerInput,
        seed: _PerInput,
        temperature: _PerInput,
        top_k: _PerInput,
        top_p: _PerInput,
        min_p: _PerInput,
        trie: Trie | list[Trie | None] | None,
        grammar_size: _PerInput,
        conditioned: bool,
        penalties: Penalties | None,
        end_tokens: list[int],
        stop_sequences: Trie | None,
        has_stop_function: bool,
        mask_below: float | None,
        record_tree: bool,
        threads: int,
    ) -> None: ...
    @property
    def longest(self) -> int: ...

class Stopping:
    at_once: Stopping
    when_behind: Stopping
    when_hopeless: Stopping

class Search:
    @staticmethod
    def stochastic(inputs: Inputs) -> Search: ...
    @staticmethod
    def likeliest(
        inputs: Inputs,
        length_penalty: float,
        normalize: bool,
        penalizes_logits: bool,
        stopping: Stopping,
    ) -> Search: ...
    def depth(self) -> int: ...
    def version(self) -> int: ...
    def rows(self) -> _Ints | None: ...
    def tokens(self) -> _Ints: ...
    def ids(self) -> _Ints: ...
    def advance(
        self,
        logits: NDArray[Any] | list[NDArray[Any]],
        done: _Bools | None,
        bitmasks: NDArray[np.int32] | None,
        stop: Callable[[_Ints, _Ints], _Bools] | None,
    ) -> _Ints | None: ...
    def cut_off(self) -> None: ...
    def run_natively(self, step: NativeStep, state: NDArray[np.uint8] | None) -> None: ...
    def dismiss_threads(self) -> None: ...
    def results(self) -> _Results: ...
    def explored(self) -> list[_Explored]: ...

class Rounds:
    def __init__(self, inputs: Inputs) -> None: ...
    def start_round(self, wanted: _PerInput, largest: int) -> Search | None: ...
    def absorb_round(self) -> None: ...
    def results(self, begin: _PerInput, end: _PerInput) -> _Results: ...
    def results_of(self, draws: list[list[int]], end: _PerInput) -> _Results: ...
    def has_more_than(self, draws: _PerInput) -> bool: ...
    def masses_after(self, draws: _PerInput) -> _Floats: ...
    def found(self, input: int = 0) -> int: ...
    def leaf(self, draw: int) -> _Leaf | None: ...
    def sequence(self, draw: int, input: int = 0) -> _Ints | None: ...

class Slots:
    def __len__(self) -> int: ...
    def chain(self, count: int) -> Slots: ...
    def ancestor(self, position: int) -> Slots: ...
    def slice(self, begin: int, end: int) -> Slots: ...
    def children(self, places: _Ints) -> Slots: ...

class Plan:
    def positions(self) -> _Ints: ...

class Attention:
    def __init__(
        self,
        *,
        query_heads: int,
        key_heads: int,
        head_size: int,
        scales: list[float],
        windows: list[int],
        frequencies: list[float],
        bias: list[float],
        halved: bool,
        threads: int,
    ) -> None: ...
    def no_slots(self) -> Slots: ...
    def plan(self, rows: list[Slots], sources: list[Slots] | None = None) -> Plan: ...
    def store(
        self, layer: int, plan: Plan, matrix: NDArray[np.float32], first_column: int
    ) -> None: ...
    def attend(
        self, layer: int, plan: Plan, matrix: NDArray[np.float32]
    ) -> NDArray[np.float32]: ...
    @property
    def slot_bytes(self) -> int: ...
    @property
    def slots_in_use(self) -> int: ...

def stochastic_step(
    logits: NDArray[Any],
    log_probs: _Floats,
    gumbels: _Floats,
    k: int,
    temperature: float,
    seed: int,
    threads: int,
) -> tuple[_Ints, _Ints, _Floats, _Floats, float]: ...
def beam_step(
    logits: NDArray[Any], log_probs: _Floats, k: int, temperature: float, threads: int
) -> tuple[_Ints, _Ints, _Floats]: ...
def top_k(values: NDArray[Any], k: int, threads: int) -> tuple[_Ints, NDArray[Any]]: ...
def gumbel_top_k(
    logits: NDArray[Any], k: int, temperature: float, seed: int, threads: int
) -> tuple[_Ints, _Floats]: ...
