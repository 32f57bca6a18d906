"""What a call of `model.generate` may ask for that a search cannot give."""

import inspect
from collections.abc import Iterator
from types import FrameType
from typing import Any

from transformers.generation.configuration_utils import GenerationMode

_MODES = (
    GenerationMode.SAMPLE,
    GenerationMode.BEAM_SAMPLE,
    GenerationMode.BEAM_SEARCH,
    GenerationMode.GREEDY_SEARCH,
)
# Options of the generation config that we cannot honour, with the values that leave the result as
# it is and promise no saving of memory.
_HARMLESS_VALUES = {
    "cache_implementation": (
        "dynamic",
        "static",
        "hybrid",
        "hybrid_chunked",
        "sliding_window",
        None,
    ),
    "prefill_chunk_size": (None,),
    "compile_config": (None,),
    "low_memory": (False, None),
}
_HARMLESS_WITH_A_DICT = {"output_attentions": (False, None), "output_hidden_states": (False, None)}


def check_config(config: Any) -> None:
    mode = config.get_generation_mode()
    if mode not in _MODES:
        raise ValueError(f"sbs_fast cannot honour the options that ask for {mode.value}")
    harmless = _HARMLESS_VALUES | (_HARMLESS_WITH_A_DICT if config.return_dict_in_generate else {})
    for name, values in harmless.items():
        if (value := getattr(config, name)) not in values:
            raise ValueError(f"sbs_fast cannot honour {name}={value!r}; pass {name}={values[0]!r}")


def check_withheld_arguments(model: Any) -> None:
    """Refuse what `model.generate` accepts and then keeps from a custom loop without a word.

    Its frames are the only place to see these. A streamer would wait for ever, and Whisper, which
    repeats its inputs and asks for one sequence each, would get duplicates.
    """
    is_whisper = model.config.model_type == "whisper"
    for frame in _callers():
        if frame.f_code.co_name != "generate" or frame.f_locals.get("self") is not model:
            continue
        arguments = frame.f_locals
        for name in "streamer", "assistant_model", "synced_gpus":
            if arguments.get(name) not in (None, False):
                raise ValueError(f"sbs_fast cannot honour {name}")
        if is_whisper and (arguments.get("num_return_sequences") or 1) > 1:
            raise ValueError(
                "Whisper's generate decodes each of num_return_sequences on its own, so they "
                "would not be distinct; use sbs_fast.adapters.transformers.model_step"
            )


def check_counts(results: list[Any], wanted: int) -> None:
    for index, result in enumerate(results):
        if len(result) < wanted:
            raise ValueError(
                f"the search found only {len(result)} of {wanted} distinct sequences for input "
                f"{index}; relax top_k, top_p or the constraints, or pass allow_fewer=True"
            )


def _callers() -> Iterator[FrameType]:
    frame = inspect.currentframe()
    while frame := frame and frame.f_back:
        yield frame
