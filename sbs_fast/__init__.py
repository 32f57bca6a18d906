"""Stochastic beam search: k distinct sequences from any sequence model, sampled exactly."""

import pkgutil

# In a checkout this folder shadows the installed package, which holds the compiled modules.
__path__ = pkgutil.extend_path(__path__, __name__)

try:
    from ._core import instruction_set, instruction_sets
except ModuleNotFoundError as error:
    raise ImportError("sbs_fast is not built: run `pip install .` in its checkout") from error

from . import _lazy, gumbel, trees
from ._adaptive import AdaptiveSampler
from ._batcher import Batcher
from ._batches import map_batches
from ._beams import Beams, Step, StepFunction
from ._engine import Engine
from ._estimate import estimate, reinforce_weights
from ._flat import beam_step, gumbel_top_k, stochastic_step, top_k
from ._grammar import Grammar
from ._length import length_limit
from ._likeliest import BeamSearch, GreedySearch, beam_search, greedy_search
from ._native import NativeStep, get_include
from ._penalties import Penalties
from ._results import Hypotheses, Samples, SearchTree
from ._sampler import Sampler
from ._stacked import HypothesisBatch, SampleBatch
from ._stochastic import StochasticBeamSearch, stochastic_beam_search
from ._trie import Trie

__version__ = "0.1.0"
__getattr__ = _lazy.submodules(__name__, "adapters", "export", "plot", "reference")

__all__ = [
    "AdaptiveSampler",
    "Batcher",
    "BeamSearch",
    "Beams",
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
