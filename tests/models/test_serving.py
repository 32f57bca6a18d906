"""Exported folders under `model_step` and `Batcher`."""

import gc
import itertools
import os
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from support import STORED, output_of

import sbs_fast as sbs

pytest.importorskip("transformers")

from support import tiny
from tokenizers import Encoding

from sbs_fast import models
from sbs_fast.models import _folder
from sbs_fast.models._network import Network

SYSTEM = np.arange(300) % 47 + 2


def search_of(number):
    k, options = 1 + number % 7, {"max_length": 2 + number % 9, "eos": 1}
    if number % 2:
        return sbs.BeamSearch(k, **options)
    return sbs.StochasticBeamSearch(k, seed=number, **options)


def alone(model, given, search):
    step = models.model_step(model, given)
    while not search.done:
        search.advance(step(search.beams))
    return search.result()


def bits(results):
    return [(each.tokens.tolist(), each.token_log_probs.tobytes()) for each in results]


@pytest.fixture
def tokens_read(monkeypatch):
    """How many tokens each pass of the decoder reads."""
    counts, decode = [], Network.decode

    def counting(self, parts, wanted):
        counts.append(sum(len(part.tokens) for part in parts))
        return decode(self, parts, wanted)

    monkeypatch.setattr(Network, "decode", counting)
    return counts


@pytest.mark.parametrize("int8", [False, True])
@pytest.mark.parametrize("name", tiny.CONFIGS)
def test_a_request_has_the_bits_that_it_has_alone(name, int8):
    inputs = tiny.inputs_of(name, [1 + number * 5 % 23 for number in range(24)])
    if name.startswith(("llama", "mistral", "qwen")):
        inputs = [np.append(SYSTEM[: 100 * (i % 4)], each) for i, each in enumerate(inputs)]
    folder = tiny.folder_of(name, int8)
    lone = models.load(folder, threads=1, prefix_cache_bytes=0)
    expected = [alone(lone, given, search_of(i)) for i, given in enumerate(inputs)]
    with sbs.Batcher(models.load(folder, threads=2), max_rows=29) as batcher:
        for _ in "new", "with the prompts cached":
            results = batcher.map((given, search_of(i)) for i, given in enumerate(inputs))
            assert bits(results) == bits(expected)


@pytest.mark.parametrize("name", ["llama", "t5"])
def test_one_step_serves_a_batch_and_a_sampler(name):
    model, inputs = models.load(tiny.folder_of(name, True)), tiny.inputs_of(name, [4, 9, 2])
    padded = np.array([np.pad(each, (9 - len(each), 0)) for each in inputs])
    step, options = (
        models.model_step(model, padded, padded > 0),
        {"max_length": 6, "eos": [1, 5, 6]},
    )
    sampler = sbs.Sampler(step, batch=3, seed=[0, 1, 2], **options)
    sampler.draw(3), sampler.draw(6)
    searches = [sbs.StochasticBeamSearch(9, seed=seed, **options) for seed in range(3)]
    assert bits(sampler.samples) == bits(map(alone, [model] * 3, inputs, searches))


def test_a_shared_start_is_computed_and_stored_once(tokens_read):
    model = models.load(tiny.folder_of("llama", False))
    models.model_step(model, [7, 7])
    slot_bytes = model.cache_bytes
    tokens_read.clear()
    prompts = [np.append(SYSTEM, [first, 3, 4]) for first in range(2, 12)]
    with sbs.Batcher(model) as batcher:
        list(batcher.map((prompt, sbs.BeamSearch(1, max_length=1)) for prompt in prompts))
    assert sum(tokens_read) == 300 + 10 * 3
    assert model.cache_bytes == (1 + 300 + 10 * 2) * slot_bytes


@pytest.mark.parametrize("budget", [0, 20_000, 2**28])
def test_memory_stays_within_its_budget_over_many_requests_from_several_threads(budget):
    def client(seed):
        rng = np.random.default_rng(seed)
        for number in range(250):
            prompt = np.append(SYSTEM[: rng.integers(20)], rng.integers(2, 50, size=5))
            future = batcher.submit(prompt, search_of(number % 3))
            future.cancel() if number % 10 == 0 else future.result(30)

    model = models.load(tiny.folder_of("llama", True), threads=1, prefix_cache_bytes=budget)
    with sbs.Batcher(model, max_rows=6) as batcher, ThreadPoolExecutor(4) as pool:
        list(pool.map(client, range(4)))
    slot_bytes = 2 * 2 * 2 * 16 * 2  # layers, heads, key and value, padded size, bfloat16
    most = min(budget, (19 + 256 * 4) * slot_bytes)
    assert 0.7 * most <= model.cache_bytes <= most


@pytest.mark.parametrize("name", ["llama", "t5", "whisper"])
def test_slots_follow_the_live_rows(name):
    model = models.load(tiny.folder_of(name, False), prefix_cache_bytes=0)
    step = models.model_step(model, tiny.inputs_of(name, [1]))
    at_start = model.cache_bytes
    sbs.greedy_search(step, max_length=39)
    one_path = model.cache_bytes - at_start
    sbs.beam_search(step, 8, max_length=39)
    assert one_path < model.cache_bytes - at_start < 5 * one_path
    del step
    gc.collect()
    assert model.cache_bytes == 0


@pytest.mark.parametrize("error", [MemoryError, KeyboardInterrupt])
def test_a_pass_that_fails_leaves_nothing_half_made(error, monkeypatch):
    model, prompt = models.load(tiny.folder_of("llama", False)), SYSTEM[:40]
    with monkeypatch.context() as patch, pytest.raises(error):
        patch.setattr(Network, "decode", lambda *_: (_ for _ in ()).throw(error()))
        models.model_step(model, prompt)
    fresh = models.load(tiny.folder_of("llama", False))
    first, second = (alone(each, prompt, search_of(3)) for each in (model, fresh))
    assert bits([first]) == bits([second])


@pytest.mark.parametrize("budget", [0, 2**28])
def test_long_prompts_are_read_in_pieces(budget, tokens_read):
    folder = tiny.folder_of("llama", True)
    prompts = [np.append(SYSTEM, SYSTEM[:n]) for n in (301, 0, 200)] + [[5, 6]]
    lone = models.load(folder, prefix_cache_bytes=0)
    expected = [alone(lone, prompt, search_of(3)) for prompt in prompts]
    model = models.load(folder, prefix_cache_bytes=budget)
    tokens_read.clear()
    with sbs.Batcher(model, max_prefill_tokens=50) as batcher:
        assert bits(batcher.map((prompt, search_of(3)) for prompt in prompts)) == bits(expected)
    assert max(tokens_read) <= 50 + 3 * 4
    assert sum(tokens_read) <= (605 if budget else 1403) + 4 * 4 * 4  # none is read twice
    assert model.cache_bytes == (600 * 256 if budget else 0)


def test_the_pieces_of_a_prompt_take_one_place_in_the_cache(tokens_read):
    prompts = [np.append(first, SYSTEM[:99]) for first in range(2, 42)]
    with sbs.Batcher(models.load(tiny.folder_of("llama", True)), max_prefill_tokens=10) as batcher:
        for _ in "new", "cached":
            tokens_read.clear()
            list(batcher.map((prompt, sbs.GreedySearch(max_length=1)) for prompt in prompts))
    assert sum(tokens_read) == len(prompts)


@pytest.mark.parametrize("name", ["llama", "mistral"])
def test_many_prompts_in_one_pass_share_what_they_can(name):
    model, lone = (
        models.load(tiny.folder_of(name, True), prefix_cache_bytes=n) for n in (2**28, 0)
    )
    starts = [SYSTEM] * 10 + [SYSTEM[:5], SYSTEM[:250], SYSTEM[::-1], SYSTEM]
    models.model_step(model, starts)
    prompts = [np.append(start, [2 + i] * 9) for i, start in enumerate(starts)]
    together = sbs.greedy_search(models.model_step(model, prompts), max_length=2, batch=14)
    expected = [sbs.greedy_search(models.model_step(lone, each), max_length=2) for each in prompts]
    assert bits(together) == bits(expected)


@pytest.mark.parametrize("int8", [False, True])
def test_a_token_that_gives_nan_spoils_no_earlier_one(tmp_path, int8):
    with _folder.open_folder(STORED / f"model-1-llama-biases{'-int8' * int8}") as blueprint:
        tokens = np.array(blueprint.decoder.tokens, np.float32)
        tokens[49] = np.uint32(0x7FFFFFFF).view(np.float32)
        blueprint.decoder.tokens = tokens
        _folder.write_folder(tmp_path, blueprint)
    model = models.load(tmp_path)
    with pytest.raises(ValueError, match="NaN"):
        sbs.greedy_search(models.model_step(model, [3, 4, 5, 49, 9]), max_length=1)
    found, expected = (
        alone(each, [3, 4, 5, 6, 7], search_of(1)) for each in (model, models.load(tmp_path))
    )
    assert bits([found]) == bits([expected])


@pytest.mark.parametrize("int8", [False, True])
@pytest.mark.parametrize("name", ["t5", "whisper"])
def test_sources_and_decoder_prompts_in_pieces_keep_their_bits(name, int8):
    model = models.load(tiny.folder_of(name, int8))
    inputs = [
        {"input_ids": source, "decoder_input_ids": SYSTEM[:30]}
        for source in tiny.inputs_of(name, [900, 3, 130, 20])
    ]
    expected = [
        sbs.beam_search(models.model_step(model, **each), 2, max_length=3) for each in inputs
    ]
    with sbs.Batcher(model, max_prefill_tokens=7) as batcher:
        results = batcher.map((each, sbs.BeamSearch(2, max_length=3)) for each in inputs)
        assert bits(results) == bits(expected)
    assert model.cache_bytes == 0


def test_others_get_their_turn_while_the_encoder_reads_a_long_source(monkeypatch):
    def step(requests, beams):
        unread.append(model.unread(long))
        return run_step(requests, beams)

    model, unread = models.load(tiny.folder_of("t5", True)), []
    long, run_step = model.prepare(*tiny.inputs_of("t5", [16_384]), 1), model.step
    short = model.prepare([4, 5], 5)
    monkeypatch.setattr(model, "prepare", lambda request, _: request)
    monkeypatch.setattr(model, "step", step)
    with sbs.Batcher(model) as batcher:
        slow = batcher.submit(long, sbs.GreedySearch(max_length=1))
        quick = batcher.submit(short, sbs.GreedySearch(max_length=5))
        quick.add_done_callback(lambda _: slow.cancel())
    assert slow.cancelled() and len(unread) == 5
    assert all(0 < before - after < 400 for before, after in itertools.pairwise(unread))


@pytest.mark.skipif(
    sys.platform != "linux" or "libasan" in os.environ.get("LD_PRELOAD", ""),
    reason="needs /proc, and the usual allocator",
)
def test_memory_is_given_back_once_idle():
    code = f"""
        import sbs_fast as sbs
        def resident():
            return int(open("/proc/self/statm").read().split()[1]) * 4096
        model = sbs.models.load({str(STORED / "model-2-qwen3-int8")!r})
        with sbs.Batcher(model) as batcher:
            batcher.submit([4], sbs.BeamSearch(2, max_length=3)).result()
            start, peaks = resident(), []
            wide = sbs.BeamSearch(100_000, max_length=6, stop=lambda tokens, _: (
                peaks.append(resident()) or tokens[:, 0] < 0))
            batcher.submit([4], wide).result()
        del wide
        print((resident() - start) / (max(peaks) - start))
    """
    assert float(output_of(code)) < 0.3


@pytest.mark.parametrize("max_rows", [1, 5, 128])
@pytest.mark.parametrize("name", ["llama", "t5", "whisper"])
def test_scores_are_those_of_a_search(name, max_rows):
    model = models.load(tiny.folder_of(name, True), prefix_cache_bytes=0)
    [given] = tiny.inputs_of(name, [300])
    options = {"max_length": 30, "eos": [1, 2, 3, 4, 5], "seed": 1}
    drawn = sbs.stochastic_beam_search(models.model_step(model, given), 20, **options)
    with sbs.Batcher(model, max_rows=max_rows) as batcher:
        *scores, none = batcher.score(given, [*drawn.sequences, []], top=2).result()
        assert batcher.score(given, []).result() == [] and none.top_tokens.shape == (0, 2)
        with pytest.raises(ValueError, match="continuations must be from 0 to 49"):
            batcher.score(given, [[50]])
        assert isinstance(batcher.score(given, [[4]], timeout=0).exception(), TimeoutError)
    assert model.cache_bytes == 0
    for found, tokens, expected in zip(scores, drawn.sequences, drawn.token_log_probs, strict=True):
        np.testing.assert_allclose(found.log_probs, expected[: len(tokens)], atol=1e-5)
        is_best = found.top_tokens[:, 0] == tokens
        assert (found.top_log_probs[:, 0] > found.log_probs).tolist() == (~is_best).tolist()


def test_later_rounds_do_not_read_the_prompt_again(tokens_read):
    model = models.load(tiny.folder_of("llama", True), prefix_cache_bytes=0)
    options = {"max_length": 2, "seed": 1}
    with sbs.Batcher(model) as batcher:
        found = batcher.submit(SYSTEM, sbs.DistinctSearch(5, key=lambda x: x[0] % 5, **options))
    assert len(tokens_read) > 4 and sum(tokens_read) < 2 * len(SYSTEM)
    sampler = sbs.Sampler(models.model_step(model, SYSTEM), **options)
    assert bits([found.result()]) == bits([sampler.collect(5, key=lambda x: x[0] % 5)])


def test_what_is_too_long_is_refused_at_once():
    gpt2, bart = (models.load(tiny.folder_of(name, False)) for name in ("gpt2", "bart"))
    with sbs.Batcher(gpt2) as batcher:
        assert (
            batcher.submit([5] * 30, sbs.BeamSearch(2, max_length=11)).result(30).lengths[0] == 11
        )
        with pytest.raises(ValueError, match="40 positions, so the prompt leaves room for 11"):
            batcher.submit([5] * 30, sbs.BeamSearch(2, max_length=12))
    with pytest.raises(ValueError, match="does not fit"):
        models.model_step(gpt2, [5] * 41)
    with pytest.raises(ValueError, match="leaves room for 11"):
        sbs.greedy_search(models.model_step(gpt2, [5] * 30), max_length=99)
    with pytest.raises(ValueError, match="encoder reads at most 40"):
        models.model_step(bart, [5] * 41)


@pytest.mark.parametrize(
    ("name", "given", "error", "message"),
    [
        ("llama", "Hello", TypeError, "tokenizer"),
        ("llama", [{"role": "user", "content": "Hello"}], TypeError, "tokenizer"),
        ("llama", Encoding(), TypeError, r"an Encoding; pass its \.ids"),
        ("llama", {"input_ids": {"input_ids": [3]}}, TypeError, r"entries with \*\*"),
        ("whisper", {"input_ids": {"input_features": []}}, TypeError, r"entries with \*\*"),
        ("whisper", {"language": "en"}, TypeError, "prefix_tokens"),
        ("llama", [], ValueError, "needs a token"),
        ("llama", [3, 50], ValueError, "from 0 to 49"),
        ("llama", [-1], ValueError, "from 0 to 49"),
        ("llama", [0.5], TypeError, "integers"),
        ("llama", [[3], [4]], ValueError, "one input, not 2"),
        ("llama", {"input_ids": [3], "labels": [3]}, TypeError, "no use for labels"),
        ("llama", {"input_ids": [3], "decoder_input_ids": [3]}, TypeError, "no encoder"),
        ("t5", {"input_ids": [3], "decoder_input_ids": [99]}, ValueError, "decoder_input_ids"),
        ("t5", {"input_ids": [3], "decoder_input_ids": [[1], [2]]}, ValueError, "one prompt"),
        ("t5", {"input_features": np.zeros((5, 42))}, TypeError, "reads input_ids"),
        ("whisper", np.zeros(16_000), ValueError, r"features of shape \(5, 42\)"),
        ("whisper", np.full((5, 42), np.nan), ValueError, "NaN"),
    ],
)
def test_bad_inputs(name, given, error, message):
    batcher = sbs.Batcher(models.load(tiny.folder_of(name, False)))
    with batcher, pytest.raises(error, match=message):
        batcher.submit(given, search_of(1))


def test_an_input_may_be_changed_once_it_is_submitted():
    model, prompt = models.load(tiny.folder_of("t5", False)), np.array([4, 5, 6])
    expected, request = alone(model, prompt, search_of(1)), model.prepare(prompt, 3)
    prompt[:] = 10**6
    search = search_of(1)
    while not search.done:
        search.advance(*model.step([request], [search.beams]))
    assert bits([search.result()]) == bits([expected])
