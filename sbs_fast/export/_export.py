"""The steps of an export."""

import os
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import transformers as hf
from tqdm.auto import tqdm
from transformers.utils.hub import has_file

from ..models._blueprint import Blueprint
from ..models._folder import MANIFEST, write_folder
from ..models._precision import narrow, quantize, tie
from ._families import load_checkpoint, read_blueprint
from ._new_folder import new_folder
from ._smoothing import recording_peaks, smooth
from ._trial import CALIBRATION_TEXTS, CHECK_TEXTS, mean_divergence, trial_inputs

# Rounding in float32 measures under 1e-8, so more means that the folder computes something else.
_MAX_FLOAT32_KL = 1e-6
_MAX_INT8_KL = 0.25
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
        kl: The mean KL of the folder's next token from that of transformers in float32.
        search_settings: Those of the generation config that are the search's to apply.
    """

    kl: float
    search_settings: dict[str, Any]


def export(
    name: str | os.PathLike[str],
    out: str | os.PathLike[str],
    *,
    int8: bool = False,
    progress: bool = False,
) -> Report:
    """Export a checkpoint, given by its name on the hub or its folder, to the new folder `out`.

    The folder appears whole, and only once it has been checked against transformers.

    Raises:
        ValueError: The export would not reproduce the model. The message names the reason.
        FileExistsError: `out` exists and is not an empty folder.
    """
    name, out = os.fspath(name), Path(out).resolve()
    # The folder comes first, so that a place that cannot be written fails before any work.
    with (
        new_folder(out, last=MANIFEST) as draft,
        tqdm(desc="loading", total=1, disable=not progress, unit="step") as bar,
    ):
        model = load_checkpoint(name)
        blueprint = read_blueprint(model)
        _save_configs(name, model, draft)
        kl = _write_checked(model, blueprint, _save_tokenizer(name, model, draft), draft, int8, bar)
    settled = _SETTLED | ({"forced_bos_token_id"} if blueprint.encoder else set())
    settings = model.generation_config.to_diff_dict()
    return Report(kl, {key: value for key, value in settings.items() if key not in settled})


def _write_checked(
    model: Any, blueprint: Blueprint, tokenizer: Any, draft: Path, int8: bool, bar: Any
) -> float:
    first, second = (
        trial_inputs(blueprint.manifest, tokenizer, texts)
        for texts in (CALIBRATION_TEXTS, CHECK_TEXTS)
    )
    bar.total += 1 + len(first) + int8 * (1 + len(second))
    bar.update()

    def write_and_compare(kind: str, inputs: list[Any]) -> float:
        bar.set_description(f"writing {kind}")
        write_folder(draft, blueprint)
        bar.update()
        bar.set_description(f"checking {kind}")
        return mean_divergence(model, draft, inputs, bar.update)

    tie(blueprint)
    if not int8:
        narrow(blueprint)
    # Always in float32 first, since int8's own error would hide a small mistake.
    with recording_peaks(blueprint) as peaks:
        kl = write_and_compare("float32", first)
    if not kl <= _MAX_FLOAT32_KL:
        raise ValueError(
            f"sbs_fast does not reproduce this {type(model).__name__}: the mean KL from "
            f"transformers is {kl:.2g}, so it has a setting that the exporter does not know"
        )
    if not int8:
        return kl
    smooth(blueprint, peaks)
    quantize(blueprint)
    blueprint.manifest = replace(blueprint.manifest, int8=True)
    kl = write_and_compare("int8", second)
    if not kl <= _MAX_INT8_KL:
        raise ValueError(f"int8 spoils this model, at a mean KL of {kl:.2g}; export it in float32")
    return kl


def _save_configs(name: str, model: Any, folder: Path) -> None:
    config = hf.AutoConfig.from_pretrained(name, trust_remote_code=False)  # with its own dtype
    config.to_json_file(folder / "config.json")
    model.generation_config.to_json_file(folder / "generation_config.json")


def _save_tokenizer(name: str, model: Any, folder: Path) -> Any:
    """Copy the tokenizer and feature extractor, where the checkpoint has them."""

    def has(*files: str) -> bool:
        return any(has_file(name, file) for file in files)

    if model.main_input_name == "input_features" and has("preprocessor_config.json"):
        hf.AutoFeatureExtractor.from_pretrained(name).save_pretrained(folder)
    if not has("tokenizer.json", "tokenizer_config.json", "vocab.json"):
        return None
    tokenizer = hf.AutoTokenizer.from_pretrained(name, trust_remote_code=False)
    # A saved tokenizer keeps the settings of its last call. transformers sets them anew for each
    # call, but other readers of tokenizer.json would apply them to every input.
    if backend := getattr(tokenizer, "backend_tokenizer", None):
        backend.no_truncation()
        backend.no_padding()
    tokenizer.save_pretrained(folder)
    return tokenizer
