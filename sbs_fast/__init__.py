"""Stochastic beam search: k distinct sequences from any sequence model, sampled exactly."""

import pkgutil
from typing import TYPE_CHECKING

# In a checkout this folder shadows the installed package, which holds the compiled modules.
__path__ = pkgutil.extend_path(__path__, __name__)

try:
    from ._core import instruction_set, instruction_sets
except ModuleNotFoundError as error:
    raise ImportError("sbs_fast is not built: run `pip install .` in its checkout") from error

from . import gumbel, trees
from ._base import _submodules
from ._batching._batcher import Batcher
from ._batching._engine import Engine
from ._batching._map_batches import map_batches
from ._batching._scoring import Scores
from ._constraints._grammar import Grammar
from ._constraints._penalties import Penalties
from ._constraints._trie import Trie
from ._estimate import estimate, reinforce_weights
from ._flat import beam_step, gumbel_top_k, stochastic_step, top_k
from ._results._batches import HypothesisBatch, SampleBatch
from ._results._single import Hypotheses, Samples, SearchTree
from ._samplers._adaptive import AdaptiveSampler
from ._samplers._distinct import DistinctSearch
from ._samplers._sampler import Sampler
from ._search._beam import BeamSearch, GreedySearch, beam_search, greedy_search
from ._search._length import length_limit
from ._search._native_step import NativeStep, get_include
from ._search._step import Beams, Step, StepFunction
from ._search._stochastic import StochasticBeamSearch, stochastic_beam_search

if TYPE_CHECKING:  # it needs an extra, so it loads on first use
    from .text import TextModel as TextModel

__version__ = "0.1.0"
__getattr__ = _submodules.submodules(
    __name__, "adapters", "export", "models", "plot", "reference", "text", TextModel="text"
)

__all__ = [
    "AdaptiveSampler",
    "Batcher",
    "BeamSearch",
    "Beams",
    "DistinctSearch",
    "Engine",
    "Grammar",
    "GreedySearch",
    "Hypotheses",
    "HypothesisBatch",
    "NativeStep",
    "Penalties",
    "SampleBatch",
    "Sampler",
    "Samples",
    "Scores",
    "SearchTree",
    "Step",
    "StepFunction",
    "StochasticBeamSearch",
    "Trie",
    "beam_search",
    "beam_step",
    "estimate",
    "get_include",
    "greedy_search",
    "gumbel",
    "gumbel_top_k",
    "instruction_set",
    "instruction_sets",
    "length_limit",
    "map_batches",
    "reinforce_weights",
    "stochastic_beam_search",
    "stochastic_step",
    "top_k",
    "trees",
]
