"""One call of `model.generate`, with and without our loop."""

from sbs_fast.adapters.transformers import generate
from support.torch_checks import END, UNEQUAL, batch_for

ENDS = [END, 20, 21, 22]  # enough for sequences to end at different lengths
EVERYTHING = {"return_dict_in_generate": True, "output_scores": True, "output_logits": True}


def theirs(model, prompts=UNEQUAL, **options):
    defaults = {"max_new_tokens": 7, "eos_token_id": ENDS}
    return model.generate(**batch_for(model, prompts), **(defaults | options))


def ours(model, prompts=UNEQUAL, **options):
    return theirs(model, prompts, custom_generate=generate, **options)


def sample(model, prompts=UNEQUAL, n=4, **options):
    return ours(model, prompts, do_sample=True, num_return_sequences=n, **options)


def prompt_width(model):
    return 1 if model.config.is_encoder_decoder else len(UNEQUAL[0])


def continuations(sequences, width, ends=ENDS):
    rows = sequences[:, width:].tolist()
    lengths = [next((i + 1 for i, token in enumerate(row) if token in ends), None) for row in rows]
    return [row[:length] for row, length in zip(rows, lengths, strict=True)]
