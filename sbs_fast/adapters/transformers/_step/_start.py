"""What an encoder-decoder model's decoder starts from."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from ....models._whisper import prompt_from_configs
from ._inputs import Encoded


def default_prompts(model: Any, encoded: Encoded) -> Tensor:
    """Return what `generate` would give the decoder, with a row for each input."""
    start = _start_tokens(model)
    if start is None:
        raise ValueError("the model has no decoder_start_token_id; pass decoder_input_ids")
    start = start.expand(len(encoded), 1)
    if model.config.model_type != "whisper":
        return start
    whisper = prompt_from_configs(model.generation_config, model.config)
    prompt = np.array(whisper.tokens)
    if not len(whisper.open_places(prompt)):
        return torch.from_numpy(prompt).expand(len(encoded), -1)
    output = model(**encoded.at_start(), decoder_input_ids=start, use_cache=False, return_dict=True)
    logits = output.logits[:, -1].float().cpu().numpy()
    return torch.from_numpy(np.stack([whisper.completed(prompt, row) for row in logits]))


def required_start(model: Any) -> Tensor | None:
    """Return the tokens that the caller's prompts must begin with, if the model has such a rule."""
    config = model.config
    encoder = getattr(getattr(config, "encoder", None), "model_type", "")
    # Whisper's prompt may begin with earlier text, and Donut's begins with its task.
    if config.model_type == "whisper" or "donut" in (type(model).__name__ + encoder).lower():
        return None
    return _start_tokens(model)


def _start_tokens(model: Any) -> Tensor | None:
    """Return a column, with one token for all inputs or one for each."""
    config = model.generation_config
    start = config.decoder_start_token_id
    start = config.bos_token_id if start is None else start
    return None if start is None else torch.as_tensor(start, device=model.device).reshape(-1, 1)
