"""What `model_step` promises about work, reuse and bad input, on tiny random models."""

import copy
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext

import numpy as np
import pytest

import sbs_fast as sbs

pytest.importorskip("transformers")

import torch
from support.interrupts import assert_survives_interrupts
from support.torch_checks import (
    END,
    EQUAL,
    UNEQUAL,
    assert_scored_right,
    batch_for,
    fresh_logits,
    listed,
    padded,
    tiny,
    tiny_t5,
)

from sbs_fast.adapters.transformers import model_step
from sbs_fast.adapters.transformers._step import _linear

BUILDERS = {
    "llama": lambda: tiny("llama"),
    "eager": lambda: tiny("llama", "eager"),
    "window": lambda: tiny("mistral", sliding_window=6),
    "hybrid": lambda: tiny("lfm2", layer_types=["conv", "full_attention"]),
    "t5": tiny_t5,
}


@pytest.fixture(params=BUILDERS)
def model(request):
    return BUILDERS[request.param]()


@pytest.fixture
def llama():
    return tiny("llama")


def record_shapes(module):
    shapes = []
    module.register_forward_pre_hook(lambda _, args: shapes.append(tuple(args[0].shape[:2])))
    return shapes


def largest_allocation(work):
    with torch.profiler.profile(profile_memory=True) as profile:
        work()
    return max(event.self_cpu_memory_usage for event in profile.events())


@pytest.mark.parametrize("side", ["left", "right"])
def test_an_input_decodes_alike_alone_and_in_a_padded_batch(model, side):
    options = {"max_length": 9, "eos": END}
    step = model_step(model, **padded(UNEQUAL, side))
    samples = sbs.stochastic_beam_search(step, 5, batch=3, seed=4, **options)
    beams = sbs.beam_search(step, 5, batch=3, **options)
    for prompt, sampled, best in zip(UNEQUAL, samples, beams, strict=True):
        alone = model_step(model, input_ids=torch.tensor([prompt]))
        assert listed(sbs.stochastic_beam_search(alone, 5, seed=sampled.seed, **options)) == listed(
            sampled
        )
        best_alone = sbs.beam_search(alone, 5, **options)
        assert listed(best_alone) == listed(best)
        np.testing.assert_allclose(best.scores, best.log_probs / best.lengths)
        np.testing.assert_allclose(best.scores, best_alone.scores, atol=1e-4)


def test_rows_that_fork_late_then_grow_and_end(model):
    """The cache outgrows its rows and its positions, and inputs end one by one."""
    prompts, limits = [*UNEQUAL, [20, 21]], [40, 6, 0, 12]
    step = model_step(model, **batch_for(model, prompts))

    def narrowed(beams):
        logits = step(beams)
        logits[:, 5 if beams.depth < 3 else 6 :] = -torch.inf
        logits[:, :4] = -torch.inf
        seen.append((beams.input_indices, beams.tokens, logits[:, 4].clone()))
        return logits

    seen = []
    sbs.stochastic_beam_search(narrowed, 9, max_length=limits, batch=4, seed=2)
    assert [len(owners) for owners, _, _ in seen[:8]] == [4, 3, 3, 3, 6, 12, 16, 18]
    for owners, prefixes, logits in seen[:8] + seen[8::8]:
        for owner, prefix, logit in zip(owners, prefixes, logits, strict=True):
            expected = fresh_logits(model, prompts[owner], [*prefix, 4])[-1, 4]
            assert logit.item() == pytest.approx(expected.item(), abs=2e-4)


def test_a_sampler_draws_what_one_search_draws(model):
    step = model_step(model, **batch_for(model, UNEQUAL))
    options = {"max_length": 6, "eos": END, "batch": 3, "seed": 3}
    sampler = sbs.Sampler(step, **options)
    for n in 1, 6, 2:
        sampler.draw(n)
    whole = sbs.stochastic_beam_search(step, 9, **options)
    assert list(map(listed, sampler.samples)) == list(map(listed, whole))
    assert_scored_right(model, UNEQUAL, sampler.samples)


def test_the_prompt_runs_once_and_then_only_live_rows(llama):
    shapes, live = record_shapes(llama.get_input_embeddings()), []
    step = model_step(llama, **padded(UNEQUAL))

    def counted(beams):
        live.extend([(len(beams), 1)] if beams.depth else [])
        return step(beams)

    sampler = sbs.Sampler(counted, max_length=8, eos=range(10), batch=3, seed=1)
    sampler.draw(6)
    sampler.draw(6)
    assert shapes == [(3, 8), *live]
    assert min(live) < (10, 1)


def test_the_encoder_and_its_keys_are_computed_once():
    model = tiny_t5()
    encoded = record_shapes(model.encoder.final_layer_norm)
    projected = record_shapes(model.decoder.block[0].layer[1].EncDecAttention.k)
    step = model_step(model, **padded(UNEQUAL, "right"))
    for seed in 1, 2:
        sbs.stochastic_beam_search(step, 6, max_length=5, batch=3, seed=seed)
    assert encoded == projected == [(3, 8)]


@pytest.mark.parametrize(("name", "shares"), [("llama", True), ("t5", True), ("eager", False)])
def test_rows_share_one_copy_of_the_prompt(name, shares):
    model, rows, length = BUILDERS[name](), 32, 500
    step = model_step(model, input_ids=torch.full((1, length), 7))
    largest = largest_allocation(lambda: sbs.stochastic_beam_search(step, rows, max_length=4))
    keys_for_each_row = rows * length * 2 * 8 * 4  # bytes, in one layer
    assert (largest < keys_for_each_row) == shares


def test_the_cache_is_not_reallocated_at_each_step():
    model, addresses = tiny("llama", "eager"), []
    step = model_step(model, **padded(EQUAL))
    model.register_forward_hook(
        lambda _, __, output: addresses.append(output.cache.layers[0].keys.data_ptr())
    )
    sbs.greedy_search(step, max_length=120, batch=2)
    assert len(addresses) == 119
    assert np.count_nonzero(np.diff(addresses)) <= 3


def test_the_model_and_inputs_are_left_as_they_were_even_by_a_failure(model):
    inputs = batch_for(model, UNEQUAL)
    before = copy.deepcopy((inputs, model.state_dict()))
    config, attributes = copy.deepcopy(vars(model.config)), [set(vars(m)) for m in model.modules()]
    step = model_step(model, **inputs)
    options = {"max_length": 6, "batch": 3, "seed": 1}
    expected = sbs.stochastic_beam_search(step, 4, **options)

    def fail_late(*_):
        calls.append(None)
        if len(calls) == 3:
            raise ZeroDivisionError

    calls = []
    hook = model.get_output_embeddings().register_forward_hook(fail_late)
    with pytest.raises(ZeroDivisionError):
        sbs.stochastic_beam_search(step, 7, **options)
    hook.remove()

    torch.testing.assert_close((inputs, model.state_dict()), before, rtol=0, atol=0)
    assert vars(model.config) == config
    assert [set(vars(module)) for module in model.modules()] == attributes
    assert torch.is_grad_enabled()
    again = sbs.stochastic_beam_search(step, 4, **options)
    assert list(map(listed, again)) == list(map(listed, expected))


MODES = {
    "plain": nullcontext,
    "inference": torch.inference_mode,
    "autocast": lambda: torch.autocast("cpu"),
}


@pytest.mark.parametrize("made_in", MODES)
def test_a_step_gives_one_result_in_every_mode(model, made_in):
    with MODES[made_in]():
        step = model_step(model, **batch_for(model, UNEQUAL))
    found = []
    for name in "inference", "plain", "autocast":
        with MODES[name]():
            found.append(sbs.beam_search(step, 3, max_length=5, batch=3))
    for results in found:
        assert_scored_right(
            model, UNEQUAL, results, tolerance=0.2 if made_in == "autocast" else 2e-4
        )
        assert [each.scores.tolist() for each in results] == [
            each.scores.tolist() for each in found[0]
        ]


def test_threads_share_a_model(llama):
    def decode(seed):
        step = model_step(llama, input_ids=torch.tensor([UNEQUAL[seed % 3]]))
        return listed(sbs.stochastic_beam_search(step, 4, max_length=10, seed=seed))

    with ThreadPoolExecutor(3) as pool:
        assert list(pool.map(decode, range(6))) == list(map(decode, range(6)))


@pytest.mark.skipif(not torch.backends.mkldnn.is_available(), reason="torch has no oneDNN")
def test_products_sent_to_onednn_are_right(monkeypatch):
    monkeypatch.setattr(_linear, "_onednn_is_faster", lambda: True)
    model = tiny("llama", hidden_size=512, intermediate_size=2048, mlp_bias=True)
    torch.nn.init.normal_(model.model.layers[0].mlp.up_proj.bias)
    with torch.profiler.profile() as profile:
        step = model_step(model, **padded(UNEQUAL))
        results = sbs.stochastic_beam_search(step, 4, max_length=3, batch=3, seed=1)
    assert "aten::mkldnn_linear" in {event.name for event in profile.events()}
    assert_scored_right(model, UNEQUAL, results)


def test_embeddings_stand_in_for_tokens(llama):
    inputs = padded(UNEQUAL, "right")
    embeds = llama.get_input_embeddings()(inputs.pop("input_ids"))
    step = model_step(llama, inputs_embeds=embeds, **inputs)
    assert_scored_right(llama, UNEQUAL, sbs.beam_search(step, 3, max_length=5, batch=3))


def test_positions_and_token_types_carry_on():
    model = tiny("gpt2")
    extras = {"position_ids": [[3, 5, 9]], "token_type_ids": [[0, 0, 4]]}
    found = sbs.beam_search(model_step(model, input_ids=[[5, 6, 7]], **extras), 2, max_length=3)
    *given, last = found.sequences[0].tolist()
    logits = model(
        torch.tensor([[5, 6, 7, *given]]),
        position_ids=torch.tensor([[3, 5, 9, 10, 11]]),
        token_type_ids=torch.tensor([[0, 0, 4, 4, 4]]),
    ).logits
    expected = logits[0, -1].log_softmax(-1)[last].item()
    assert found.token_log_probs[0, -1] == pytest.approx(expected, abs=1e-4)


def test_the_search_must_have_as_many_inputs(llama):
    with pytest.raises(ValueError, match=r"given 2 input.*has 1; pass batch=2"):
        sbs.greedy_search(model_step(llama, **padded(EQUAL)), max_length=3)
    with pytest.raises(ValueError, match=r"given 1 input.*has 4; pass batch=1"):
        sbs.greedy_search(model_step(llama, input_ids=[[5]]), max_length=3, batch=4)


def test_two_searches_cannot_take_turns_on_one_cache(llama):
    step = model_step(llama, input_ids=[[5, 6]])
    first, second = (sbs.StochasticBeamSearch(3, max_length=5, seed=seed) for seed in (1, 2))
    first.advance(step(first.beams))
    second.advance(step(second.beams))
    with pytest.raises(RuntimeError, match="one search at a time"):
        step(first.beams)
    for _ in range(2):
        second.advance(torch.zeros(len(second.beams), 9))
    with pytest.raises(RuntimeError, match="a call for each depth"):
        step(second.beams)


def test_a_step_cannot_be_entered_twice(llama):
    step = model_step(llama, input_ids=[[5, 6]])
    llama.register_forward_hook(lambda *_: sbs.greedy_search(step, max_length=1))
    with pytest.raises(RuntimeError, match="already running"):
        sbs.greedy_search(step, max_length=2)


def test_an_interrupted_or_repeated_step_gives_the_same_logits(model):
    inputs = batch_for(model, UNEQUAL)
    assert_survives_interrupts(lambda: model_step(model, **inputs), batch=3, stride=37)
