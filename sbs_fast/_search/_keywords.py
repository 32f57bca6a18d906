"""The keywords of the searches and samplers. Each is declared here, and nowhere else in Python."""

from collections.abc import Iterable
from typing import Annotated, Any, Literal, TypeAlias, TypedDict, TypeVar

import numpy as np

from .._base import _checks
from .._base._seeds import Seeds
from .._constraints._constraint import Constraint
from .._constraints._penalties import Penalties
from .._constraints._stops import Stop
from . import _option_checks as check
from ._declaring import Keywords, Option

Value = TypeVar("Value")
PerInput: TypeAlias = Value | Iterable[Value]


class _Common(TypedDict, total=False):
    eos: Annotated[
        int | Iterable[int] | None, Option(None, "An end token, or several.", check.end_tokens)
    ]
    bos: Annotated[
        PerInput[int] | None,
        Option(None, "What `beams.last` holds at depth 0.", check.start_token, np.int32),
    ]
    min_length: Annotated[
        PerInput[int],
        Option(
            0,
            "End tokens are masked until this many tokens stand before them.",
            check.length,
            np.uint32,
        ),
    ]
    temperature: Annotated[
        PerInput[float], Option(1.0, "Divides each step's logits.", _checks.temperature, float)
    ]
    mask_below: Annotated[
        float | None,
        Option(
            None,
            "A logit at or below this is impossible. The default knows the usual masks, such as "
            "-inf, -1e9 and a dtype's minimum.",
            check.mask_bound,
        ),
    ]
    state: Annotated[
        Any,
        Option(
            None,
            "The model's first state, with a row for each input: arrays in any nest of tuples, "
            "lists, dicts and dataclasses.",
        ),
    ]
    state_axis: Annotated[
        int, Option(0, "The axis of the state's arrays that holds the rows.", check.axis)
    ]
    constraint: Annotated[
        PerInput[Constraint | None],
        Option(None, "(per input) A `Trie` or a `Grammar` of the allowed sequences."),
    ]
    stop: Annotated[
        Stop | None,
        Option(
            None,
            "Token lists that end a sequence, or a function that maps `(tokens, input_indices)` "
            "to a boolean for each candidate.",
        ),
    ]
    penalties: Annotated[Penalties | None, Option(None, "Biases, and `Penalties` on repetition.")]
    threads: Annotated[
        int | None,
        Option(
            None,
            "The most threads to use. The default is `OMP_NUM_THREADS`, or else the CPUs that the "
            "process may use.",
        ),
    ]


class _Sampling(TypedDict, total=False):
    seed: Annotated[
        Seeds,
        Option(
            None,
            "An int, or a NumPy or torch `Generator`. With `batch` it is spread over the inputs "
            "by position, or is one int for each input.",
        ),
    ]
    top_k: Annotated[
        PerInput[int | None],
        Option(None, "Keeps only this many of a step's likeliest tokens.", check.top_k, np.uint64),
    ]
    top_p: Annotated[
        PerInput[float | None],
        Option(
            None,
            "After `top_k`, keeps the fewest likeliest tokens that have this much probability.",
            check.top_p,
            float,
        ),
    ]
    min_p: Annotated[
        PerInput[float | None],
        Option(
            None,
            "After `top_p`, drops the tokens with under this share of the best one's probability.",
            check.min_p,
            float,
        ),
    ]


class GreedyKeywords(_Common, total=False):
    record_tree: Annotated[
        bool,
        Option(False, "Whether to keep what the search explored in `result.tree`.", _checks.flag),
    ]


class BeamKeywords(GreedyKeywords, total=False):
    length_penalty: Annotated[
        float,
        Option(
            1.0,
            "A sequence's score is `log_prob / length ** length_penalty`.",
            check.length_penalty,
        ),
    ]
    early_stopping: Annotated[
        bool | Literal["never"],
        Option(
            False,
            "With k candidates, True stops at once. False stops once no live prefix beats the "
            'worst of them at its present length, and "never" once none can at any length.',
            check.stopping,
        ),
    ]
    normalize: Annotated[
        bool,
        Option(
            True,
            "False takes the step's values as log-probabilities, with no softmax.",
            _checks.flag,
        ),
    ]


class SamplingKeywords(GreedyKeywords, _Sampling, total=False):
    pass


class SamplerKeywords(_Common, _Sampling, total=False):
    max_rows: Annotated[
        int | None,
        Option(
            None,
            "The most rows in a call of the step. A larger draw takes several rounds.",
            check.row_limit,
        ),
    ]
    conditioned: Annotated[
        bool,
        Option(
            False,
            "Whether to sample the model given the constraint. What the constraint forbids is "
            "then a dead end, and is not shared out among the allowed tokens.",
            _checks.flag,
        ),
    ]


GREEDY, BEAM, SAMPLING, SAMPLER = map(
    Keywords, [GreedyKeywords, BeamKeywords, SamplingKeywords, SamplerKeywords]
)
