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
_GO_BETWEENS = ("sbs_fast.", "torch.", "peft.", "transformers.generation.", "transformers.utils.")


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


def check_counts(found: list[int], wanted: int, allow_fewer: bool) -> None:
    """Check how many sequences each input has."""
    counts = [min(count, wanted) for count in found]
    if min(counts) == wanted:
        return
    index = counts.index(min(counts))
    shortfall = (
        f"the search found only {counts[index]} of {wanted} distinct sequences for input {index}"
    )
    if not allow_fewer:
        raise ValueError(
            f"{shortfall}; relax top_k, top_p or the constraints, or pass allow_fewer=True"
        )
    if len(set(counts)) > 1 and (caller := _caller_in_transformers()):
        raise ValueError(
            f"{shortfall}, and {caller} would deal the rows out evenly, to the wrong inputs; with "
            "allow_fewer, give it one input at a time (batch_size=1)"
        )


def _caller_in_transformers() -> str | None:
    """Name the part of transformers, such as a pipeline, that gets what `generate` returns."""
    for frame in _callers():
        module = frame.f_globals.get("__name__", "")
        if not module.startswith(_GO_BETWEENS):
            return frame.f_code.co_qualname if module.startswith("transformers.") else None
    return None


def _callers() -> Iterator[FrameType]:
    frame = inspect.currentframe()
    while frame := frame and frame.f_back:
        yield frame
