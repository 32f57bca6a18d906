"""What `generate` and `model_step` refuse, and what they say, on tiny random models."""

import queue

import pytest

pytest.importorskip("transformers")

import tokenizers
import torch
import transformers
from support.generating import EVERYTHING, continuations, ours
from support.torch_checks import END, PAD, UNEQUAL, VOCABULARY, tiny, tiny_t5

from sbs_fast.adapters.transformers import generate, model_step


@pytest.fixture
def llama():
    return tiny("llama")


def two_or_many(batch_id, input_ids):
    if batch_id > 0:
        return list(range(4, 20))
    return [END] if len(input_ids) > len(UNEQUAL[0]) else [4, 5]


@pytest.mark.parametrize("search", [{"do_sample": True}, {"num_beams": 3}])
def test_too_few_sequences_raise_or_give_fewer_rows(llama, search):
    options = search | {"num_return_sequences": 3, "prefix_allowed_tokens_fn": two_or_many}
    with pytest.raises(
        ValueError, match=r"only 2 of 3 distinct sequences for input 0.*allow_fewer"
    ):
        ours(llama, **options)
    with pytest.raises(ValueError, match="needs return_dict_in_generate"):
        ours(llama, allow_fewer=True, **options)

    output = ours(llama, allow_fewer=True, **EVERYTHING, **options)
    assert output.input_indices.tolist() == [0, 0, 1, 1, 1, 2, 2, 2]
    assert sorted(continuations(output.sequences[:2], 8)) == [[4, END], [5, END]]
    alone = ours(llama, UNEQUAL[:1], allow_fewer=True, **options)
    assert sorted(continuations(alone, 8)) == [[4, END], [5, END]]


def test_a_pipeline_never_gets_another_prompts_answer(llama):
    words = tokenizers.Tokenizer(
        tokenizers.models.WordLevel({f"w{token}": token for token in range(VOCABULARY)}, "w0")
    )
    tokenizer = transformers.TokenizersBackend(tokenizer_object=words, pad_token=f"w{PAD}")
    pipeline = transformers.pipeline("text-generation", model=llama, tokenizer=tokenizer)

    def answers(second, batch_size):
        allowed = {5: [10, 11, 12], 6: second}
        outputs = pipeline(
            ["w5", "w6"],
            batch_size=batch_size,
            custom_generate=generate,
            do_sample=True,
            num_return_sequences=4,
            max_new_tokens=1,
            prefix_allowed_tokens_fn=lambda _, tokens: allowed[tokens[0].item()],
            allow_fewer=True,
            return_dict_in_generate=True,
            return_tensors=True,
        )
        return [sorted(each["generated_token_ids"][-1] for each in output) for output in outputs]

    with pytest.raises(ValueError, match=r"only 1 of 4.*TextGenerationPipeline.*batch_size=1"):
        answers([20], batch_size=2)
    assert answers([20], batch_size=1) == [[10, 11, 12], [20]]
    assert answers([20, 21, 22], batch_size=2) == [[10, 11, 12], [20, 21, 22]]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"output_attentions": True, "return_dict_in_generate": True}, "output_attentions"),
        ({"output_hidden_states": True, "return_dict_in_generate": True}, "output_hidden_states"),
        ({"cache_implementation": "offloaded"}, "cache_implementation"),
        ({"prefill_chunk_size": 2}, "prefill_chunk_size"),
        ({"num_beams": 4, "num_beam_groups": 2, "diversity_penalty": 1.0}, "group_beam_search"),
        ({"penalty_alpha": 0.5, "top_k": 4}, "contrastive_search"),
        ({"prompt_lookup_num_tokens": 2}, "assisted_generation"),
        ({"guidance_scale": 2.0}, "guidance_scale"),
        ({"synced_gpus": True}, "synced_gpus"),
        ({"streamer": queue.Queue()}, "streamer"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_options_that_cannot_be_honoured_raise(llama, options, message):
    with pytest.raises(ValueError, match=f"cannot honour.*{message}"):
        ours(llama, **options)


def test_an_assistant_or_a_filled_cache_raises(llama):
    with pytest.raises(ValueError, match="cannot honour assistant_model"):
        ours(llama, [[5, 6]], assistant_model=tiny("llama"))
    with pytest.raises(ValueError, match="filled cache"):
        ours(llama, [[5, 6]], cache=llama(torch.tensor([[5]])).cache)


@pytest.mark.parametrize(
    ("inputs", "error", "message"),
    [
        ({}, TypeError, "needs input_ids"),
        ({"input_ids": [5, 6]}, ValueError, r"shape \(inputs, length\)"),
        ({"input_ids": [[]]}, ValueError, "at least one token"),
        ({"input_ids": [[5], [6, 7]]}, TypeError, "input_ids must be a tensor, padded"),
        ({"input_ids": [[5.0]]}, TypeError, "must be integers"),
        ({"input_ids": [[5, 6]], "attention_mask": [[1]]}, ValueError, "attention_mask must have"),
        ({"input_ids": [[5]], "attention_mask": [[0]]}, ValueError, "without a token"),
        ({"input_ids": [[5]], "pixel_values": [[0.5]]}, ValueError, "pixel_values"),
    ],
)
def test_bad_inputs_are_named(llama, inputs, error, message):
    with pytest.raises(error, match=message):
        model_step(llama, **inputs)


@pytest.mark.parametrize(
    ("inputs", "error", "message"),
    [
        ({}, TypeError, "needs input_ids or encoder_outputs"),
        ({"input_ids": [5, 6]}, ValueError, r"shape \(inputs, length"),
        ({"input_ids": [[5]], "labels": [[6]]}, TypeError, "no use for labels"),
        ({"input_ids": [[5], [6]], "attention_mask": [[1], [0]]}, ValueError, "without a token"),
        ({"encoder_outputs": ([[0.0]],)}, TypeError, "must be a ModelOutput"),
        ({"input_ids": [[5]], "decoder_input_ids": [[2], [2]]}, ValueError, "one row for each"),
    ],
)
def test_bad_encoder_inputs_are_named(inputs, error, message):
    with pytest.raises(error, match=message):
        model_step(tiny_t5(), **inputs)


def test_bad_models_are_named(llama):
    with pytest.raises(TypeError, match="can generate, not LlamaModel"):
        model_step(llama.model, input_ids=[[5]])


def test_running_out_of_learned_positions_is_named():
    model = tiny("gpt2")
    with pytest.raises(ValueError, match=r"1,025 tokens are too many: GPT2.* has 1,024 positions"):
        model_step(model, input_ids=[[5] * 1025])
    with pytest.raises(ValueError, match="1,025 tokens are too many"):
        ours(model, [[5] * 1023], min_new_tokens=5)
