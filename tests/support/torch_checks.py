"""Tiny random models, and the uncached scoring that the adapters are compared with."""

import numpy as np
import torch
import transformers

import sbs_fast as sbs
from sbs_fast.adapters.transformers import model_step

# torch's idle threads spin, which slows these small models tenfold on a busy machine.
torch.set_num_threads(1)

VOCABULARY = 48
PAD, START, END = 1, 2, 3
EQUAL = [[5, 6, 7, 8], [9, 10, 11, 12]]
UNEQUAL = [[5, 6, 7, 8, 9, 10, 11, 4], [9, 10], [13, 14, 15]]

_SIZES = {
    "vocab_size": VOCABULARY,
    "hidden_size": 32,
    "intermediate_size": 32,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "head_dim": 8,
    "pad_token_id": PAD,
    "bos_token_id": START,
    "eos_token_id": END,
}


def tiny_config(kind, **changes):
    """A change to None leaves the model's own default."""
    options = {name: value for name, value in (_SIZES | changes).items() if value is not None}
    return transformers.AutoConfig.for_model(kind, **options)


def randomized(model):
    """The usual initial weights are so small that a wrong position or key would barely show."""
    torch.manual_seed(0)
    with torch.no_grad():
        for parameter in model.parameters():
            if parameter.ndim > 1:
                parameter.normal_(0, parameter.shape[-1] ** -0.5)
    return model.eval()


def tiny(kind, attention=None, **changes):
    torch.manual_seed(0)
    config = tiny_config(kind, **changes)
    loader = (
        transformers.AutoModelForSeq2SeqLM
        if "decoder_start_token_id" in changes
        else transformers.AutoModelForCausalLM
    )
    return randomized(loader.from_config(config, attn_implementation=attention))


def tiny_t5(kind="t5", **changes):
    sizes = {"d_kv": 8, "d_ff": 32, "num_decoder_layers": 2, "head_dim": None}
    return tiny(kind, decoder_start_token_id=START, **sizes, **changes)


def padded(prompts, side="left", pad=PAD):
    def stack(lines, value):
        tensors = [torch.as_tensor(line) for line in lines]
        return torch.nn.utils.rnn.pad_sequence(tensors, True, value, side)

    ones = [[1] * len(prompt) for prompt in prompts]
    return {"input_ids": stack(prompts, pad), "attention_mask": stack(ones, 0)}


def batch_for(model, prompts):
    return padded(prompts, "right" if model.config.is_encoder_decoder else "left")


@torch.no_grad()
def fresh_logits(model, source, sequence, start=None):
    """The logits before each token of the sequence, from one pass over one unpadded input."""
    given = [int(token) for token in sequence[:-1]]
    if model.config.is_encoder_decoder:
        start = start or [model.generation_config.decoder_start_token_id]
        inputs = {
            model.main_input_name: torch.as_tensor(source)[None],
            "decoder_input_ids": torch.tensor([start + given]),
        }
    else:
        inputs = {"input_ids": torch.tensor([[*source, *given]])}
    return model(**inputs, use_cache=False).logits[0, -len(sequence) :]


def fresh_log_probs(model, source, sequence, start=None):
    log_probs = fresh_logits(model, source, sequence, start).double().log_softmax(-1)
    return log_probs[range(len(sequence)), list(sequence)].numpy()


def assert_scored_right(model, sources, results, starts=None, tolerance=2e-4):
    for source, result, start in zip(
        sources, results, starts or [None] * len(sources), strict=True
    ):
        assert len({tuple(sequence) for sequence in result.sequences}) == len(result) > 0
        for sequence, terms in zip(result.sequences, result.token_log_probs, strict=True):
            expected = fresh_log_probs(model, source, sequence, start)
            np.testing.assert_allclose(terms[: len(sequence)], expected, rtol=0, atol=tolerance)


def assert_decodes_right(model, prompts, max_length=8):
    """One callback serves a wide search, a narrow one and a beam search, in that order."""
    step = model_step(model, **batch_for(model, prompts))
    # Some models skip the position of a padding token, so nothing may follow one.
    options = {"max_length": max_length, "eos": [PAD, END], "batch": len(prompts)}
    assert_scored_right(model, prompts, sbs.stochastic_beam_search(step, 4, seed=1, **options))
    assert_scored_right(model, prompts, sbs.greedy_search(step, **options))
    assert_scored_right(model, prompts, sbs.beam_search(step, 2, **options))


def listed(result):
    return [sequence.tolist() for sequence in result.sequences]


def counting_calls(model, function, /, *arguments, **options):
    """Return the function's result, and how often it ran the model."""
    calls = []
    with model.register_forward_hook(lambda *_: calls.append(None)):
        return function(*arguments, **options), len(calls)
