"""The steps of an export."""

import os
from pathlib import Path
from typing import Any, NamedTuple

from ..models._folder import MANIFEST, is_exported, write_folder
from ..models._loading import open_checkpoint
from ..models._network import thread_count
from ._comparison import divergence_from_transformers
from ._new_folder import new_folder

# Rounding in float32 measures under 1e-8, so more means that the engine computes something else.
_MAX_FLOAT32_KL = 1e-6
# Entries of a generation config that the folder holds, or that change no result.
_SETTLED = {
    *["bos_token_id", "eos_token_id", "pad_token_id", "decoder_start_token_id", "use_cache"],
    *["_from_model_config", "transformers_version", "output_attentions", "output_hidden_states"],
    *["alignment_heads", "is_multilingual", "lang_to_id", "task_to_id", "prev_sot_token_id"],
    *["no_timestamps_token_id", "max_initial_timestamp_index"],
    *["language", "task", "forced_decoder_ids"],
}


class Report(NamedTuple):
    """What an export measured and left.

    Attributes:
        kl: What int8 costs, as the mean KL of the next token. Without int8 it is the KL from
            transformers if that was checked, and otherwise 0.
        search_settings: Those of the generation config that are the search's to apply.
    """

    kl: float
    search_settings: dict[str, Any]


def export(
    name: str | os.PathLike[str],
    out: str | os.PathLike[str],
    *,
    int8: bool = False,
    check: bool = False,
    progress: bool = False,
) -> Report:
    """Load a checkpoint, as `models.load` does, and save it as the new folder `out`.

    The folder appears whole or not at all.

    Args:
        name: A name on the hub, or the folder of a checkpoint or of a LoRA adapter.
        out: A folder that is new or empty.
        int8: Whether to calibrate and quantise the weights.
        check: Whether to compare the unrounded model with that of transformers, which needs torch.
        progress: Whether to show progress bars.

    Raises:
        ValueError: The export would not reproduce the model. The message names the reason.
        FileExistsError: `out` exists and is not an empty folder.
    """
    if is_exported(Path(name)):
        raise ValueError(f"{name} is an export already; give the checkpoint that it came from")
    # The folder comes first, so that a place that cannot be written fails before any work.
    with new_folder(Path(out).resolve(), last=MANIFEST) as draft:
        checkpoint = open_checkpoint(name, thread_count(None), progress)
        kl = divergence_from_transformers(checkpoint) if check else 0.0
        if not kl <= _MAX_FLOAT32_KL:
            raise ValueError(
                f"sbs_fast does not reproduce {name}: the mean KL from transformers is {kl:.2g}"
            )
        if int8:
            kl = checkpoint.quantize()
        elif not check:
            checkpoint.load()  # which checks every size
        with checkpoint.showing_progress("writing", is_needed=not int8):
            write_folder(draft, checkpoint.blueprint)
        checkpoint.companions.save(draft)
    settled = _SETTLED | ({"forced_bos_token_id"} if checkpoint.blueprint.encoder else set())
    settings = checkpoint.generation_config.to_diff_dict()
    return Report(kl, {key: value for key, value in settings.items() if key not in settled})
