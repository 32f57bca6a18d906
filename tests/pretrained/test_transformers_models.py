"""The transformers adapter on real models."""

from functools import partial

import numpy as np
import pytest

import sbs_fast as sbs

pytest.importorskip("transformers")

import torch
import transformers
from support.pretrained import DISTILGPT2, SMOLLM2, TEXTS, load, tokenize
from support.torch_checks import assert_scored_right, batch_for, listed, padded

from sbs_fast.adapters.transformers import generate, model_step

pytestmark = pytest.mark.pretrained

T5, WHISPER = "google-t5/t5-small", "openai/whisper-tiny"
SOURCES = [
    "translate English to German: We missed the last train, so we walked home.",
    "translate English to French: Good morning.",
    "translate English to Romanian: The house is small.",
]


@pytest.fixture(params=[DISTILGPT2, SMOLLM2, T5])
def model_and_prompts(request):
    if request.param == T5:
        return load(T5, transformers.AutoModelForSeq2SeqLM), tokenize(T5, SOURCES)
    return load(request.param), tokenize(request.param)


@pytest.fixture(scope="module")
def whisper_and_features():
    """A sweep and a burst of noise: no speech, but the model has to score something."""
    seconds = np.arange(32_000) / 16_000
    sounds = [np.sin(2_000 * seconds**2), np.random.default_rng(0).normal(0, 0.1, 8_000)]
    extractor = transformers.AutoFeatureExtractor.from_pretrained(WHISPER)
    features = extractor(sounds, sampling_rate=16_000, return_tensors="pt").input_features
    return load(WHISPER, transformers.AutoModelForSpeechSeq2Seq), features


def test_samples_match_a_fresh_scoring_and_ignore_their_batch(model_and_prompts):
    model, prompts = model_and_prompts
    options = {"max_length": 20, "eos": model.generation_config.eos_token_id}
    step = model_step(model, **batch_for(model, prompts))
    together = sbs.stochastic_beam_search(step, 4, batch=3, seed=1, **options)
    assert_scored_right(model, prompts, together, tolerance=1e-3)
    for prompt, samples in zip(prompts, together, strict=True):
        sampler = sbs.Sampler(model_step(model, input_ids=[prompt]), seed=samples.seed, **options)
        assert listed(sampler.draw(1)) + listed(sampler.draw(3)) == listed(samples)


@pytest.mark.parametrize("options", [{}, {"no_repeat_ngram_size": 2, "length_penalty": 0.6}])
def test_beam_search_equals_theirs_token_for_token(model_and_prompts, options):
    model, prompts = model_and_prompts
    arguments = batch_for(model, prompts) | options
    arguments |= {"num_beams": 4, "num_return_sequences": 4, "early_stopping": "never"}
    arguments |= {"max_new_tokens": 14, "return_dict_in_generate": True}
    if not model.config.is_encoder_decoder:
        tokenizer = transformers.AutoTokenizer.from_pretrained(model.name_or_path)
        arguments["eos_token_id"] = tokenizer.convert_tokens_to_ids([".", ","])  # so that some end
    expected = model.generate(**arguments, output_scores=True, pad_token_id=7)
    found = model.generate(**arguments, custom_generate=generate, pad_token_id=7)
    assert (expected.sequences[:, -1] == 7).any()
    assert torch.equal(found.sequences, expected.sequences)
    torch.testing.assert_close(found.sequences_scores, expected.sequences_scores, rtol=0, atol=1e-4)


def test_generate_draws_eight_distinct_sequences_for_each_input(model_and_prompts):
    model, prompts = model_and_prompts
    arguments = batch_for(model, prompts) | {"max_new_tokens": 5, "min_new_tokens": 5}
    arguments |= {"do_sample": True, "num_return_sequences": 8}
    sequences = model.generate(**arguments, custom_generate=generate, seed=1)
    expected = model.generate(**arguments)
    assert sequences.shape == expected.shape
    assert torch.equal(sequences[:, :-5], expected[:, :-5])
    assert [len(rows.unique(dim=0)) for rows in sequences.split(8)] == [8, 8, 8]


def test_stop_strings_as_a_criterion():
    tokenizer = transformers.AutoTokenizer.from_pretrained(DISTILGPT2)
    sequences = load(DISTILGPT2).generate(
        **tokenizer("Once upon a", return_tensors="pt"),
        custom_generate=generate,
        stopping_criteria=[transformers.StopStringCriteria(tokenizer, [" the"])],
        do_sample=True,
        num_return_sequences=8,
        max_new_tokens=20,
        seed=1,
    )
    texts = tokenizer.batch_decode(sequences, skip_special_tokens=True)
    assert sum(text.endswith(" the") for text in texts) >= 2
    assert not any(" the " in text for text in texts)


@pytest.mark.parametrize("text", [*TEXTS, "I think that", "The results were", "He said no"])
def test_a_criterion_on_a_full_stop_gives_the_n_best_list_of_that_end_token(text):
    tokenizer = transformers.AutoTokenizer.from_pretrained(DISTILGPT2)
    stop, end = tokenizer.convert_tokens_to_ids("."), tokenizer.eos_token_id
    options = tokenizer(text, return_tensors="pt") | {"pad_token_id": end, "max_new_tokens": 20}
    run = partial(load(DISTILGPT2).generate, **options, num_beams=3, num_return_sequences=3)
    criteria = [lambda input_ids, scores, **_: input_ids[:, -1] == stop]
    found = run(custom_generate=generate, stopping_criteria=criteria)
    assert torch.equal(found, run(custom_generate=generate, eos_token_id=[end, stop]))
    assert torch.equal(found, run(stopping_criteria=criteria))


@pytest.mark.parametrize("beams", [1, 4])
def test_penalties_see_the_prompt_as_theirs_do(beams):
    model, prompt = load(DISTILGPT2), tokenize(DISTILGPT2, ["The cat sat on the mat. The cat"])
    expected = model.generate(
        torch.tensor(prompt),
        max_new_tokens=30,
        num_beams=beams,
        repetition_penalty=1.1,
        no_repeat_ngram_size=3,
        sequence_bias=[[[262], -1.0], [[3290], 2.0]],
    )
    penalties = sbs.Penalties(prompt, repetition=1.1, no_repeat_ngram=3, bias={262: -1, 3290: 2})
    search = sbs.greedy_search if beams == 1 else partial(sbs.beam_search, k=beams)
    found = search(
        model_step(model, input_ids=prompt), max_length=30, eos=50256, penalties=penalties
    )
    assert prompt[0] + listed(found)[0] == expected[0].tolist()


def test_a_model_in_its_own_bfloat16():
    model = transformers.AutoModelForCausalLM.from_pretrained(SMOLLM2, dtype=torch.bfloat16)
    prompts = tokenize(SMOLLM2)
    step = model_step(model, **batch_for(model, prompts))
    results = sbs.stochastic_beam_search(step, 3, max_length=5, batch=3, seed=1)
    assert_scored_right(model, prompts, results, tolerance=0.6)  # logits near 20 step by 1/8


def test_whisper_matches_a_fresh_scoring_and_ignores_its_batch(whisper_and_features):
    model, features = whisper_and_features
    tokenizer = transformers.AutoTokenizer.from_pretrained(
        WHISPER, language="en", task="transcribe"
    )
    starts = [tokenizer.prefix_tokens, tokenizer.prefix_tokens[:1]]
    decoder = {f"decoder_{name}": value for name, value in padded(starts).items()}
    options = {"max_length": 8, "eos": tokenizer.eos_token_id}
    step = model_step(model, input_features=features, **decoder)
    together = sbs.stochastic_beam_search(step, 4, batch=2, seed=1, **options)
    assert_scored_right(model, features, together, starts, tolerance=1e-3)

    step = model_step(model, input_features=features[1:], decoder_input_ids=starts[1:])
    alone = sbs.stochastic_beam_search(step, 4, seed=together[1].seed, **options)
    assert listed(alone) == listed(together[1])


def test_whisper_through_its_own_generate(whisper_and_features):
    model, features = whisper_and_features
    options = {"language": "en", "max_new_tokens": 6, "num_beams": 3, "early_stopping": "never"}
    expected = model.generate(features, **options)
    assert torch.equal(model.generate(features, custom_generate=generate, **options), expected)
    with pytest.raises(ValueError, match="would not be distinct"):
        model.generate(
            features,
            custom_generate=generate,
            do_sample=True,
            temperature=1.0,
            num_return_sequences=2,
        )
