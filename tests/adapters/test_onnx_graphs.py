"""The ONNX Runtime adapter on small graphs written here: layouts, refusals and bad input."""

import gc
import weakref

import numpy as np
import pytest

import sbs_fast as sbs

pytest.importorskip("onnx")
pytest.importorskip("sbs_fast.adapters.onnxruntime")  # first, to turn telemetry off

import onnx
import onnxruntime
from support.interrupts import assert_survives_interrupts

from sbs_fast.adapters.onnxruntime import model_step

VOCABULARY, HEAD = 20, 16
PROMPTS = [[5, 6, 7, 8, 9], [10], [11, 12, 13]]

# One attention layer with one head. Each body turns x (batch, length, HEAD) into y.
GRAPH = """
    <ir_version: 9, opset_import: ["" : 17, "com.microsoft" : 1]>
    decoder (int64[B, S] input_ids, int64[B, T] attention_mask, {more_inputs}
             {float}[B, 1, P, {head}] past_k, {float}[B, 1, P, {head}] past_v)
        => ({float}[B, S, 20] logits,
            {float}[B, 1, T, {head}] present_k, {float}[B, 1, T, {head}] present_v)
    {{
        zero = Constant<value = int64 {{0}}>()
        one = Constant<value = int64 {{1}}>()
        axis1 = Constant<value = int64[1] {{1}}>()
        mask_shape = Shape(attention_mask)
        total = Gather(mask_shape, one)
        x = Gather(embeddings, input_ids)
        {body}
        logits = MatMul(y, unembeddings)
    }}
"""
FUSED = """
    counts = ReduceSum<keepdims = 0>(attention_mask, axis1)
    newest = Sub(counts, one)
    newest32 = Cast<to = 6>(newest)
    total32 = Cast<to = 6>(total)
    y, present_k, present_v = com.microsoft.GroupQueryAttention<num_heads = 1, kv_num_heads = 1>(
        x, x, x, past_k, past_v, newest32, total32)
"""
WINDOWED = FUSED.replace(
    "<num_heads", "<sliding_window_cache = 1, local_window_size = 4, num_heads"
)
# Not causal, which changes nothing at the last position of a single layer.
CONCATENATING = """
    ids_shape = Shape(input_ids)
    length = Gather(ids_shape, one)
    past_length = Sub(total, length)
    {positions}
    offsets = Gather(places, positions)
    placed = Add(x, offsets)
    states = Unsqueeze(placed, axis1)
    present_k = Concat<axis = 2>(past_k, states)
    present_v = Concat<axis = 2>(past_v, states)
    transposed = Transpose<perm = [0, 1, 3, 2]>(present_k)
    products = MatMul(states, transposed)
    axes12 = Constant<value = int64[2] {{1, 2}}>()
    mask4 = Unsqueeze(attention_mask, axes12)
    mask = CastLike(mask4, x)
    bias = Log(mask)
    scores = Add(products, bias)
    weights = Softmax(scores)
    mixed = MatMul(weights, present_v)
    y = Squeeze(mixed, axis1)
"""


def session_of(body, more_inputs="", head=HEAD, dtype=np.float32, names=None):
    kind = {np.float32: "float", np.float16: "float16", np.float64: "double"}[dtype]
    text = GRAPH.format(body=body, more_inputs=more_inputs, head=head, float=kind)
    for short, name in (
        {
            "past_k": "past_key_values.0.key",
            "past_v": "past_key_values.0.value",
            "present_k": "present.0.key",
            "present_v": "present.0.value",
        }
        | (names or {})
    ).items():
        text = text.replace(short, f'"{name}"')
    model, rng = onnx.parser.parse_model(text), np.random.default_rng(0)
    shapes = {
        "embeddings": (VOCABULARY, HEAD),
        "places": (2100, HEAD),
        "unembeddings": (HEAD, VOCABULARY),
    }
    for name, shape in shapes.items():
        if name in text:
            values = rng.normal(0, 0.35, shape).astype(dtype)
            model.graph.initializer.append(onnx.numpy_helper.from_array(values, name))
    # Older releases fuse products into an operator that they lack for doubles.
    unwanted = ["MatmulTransposeFusion"] if dtype is np.float64 else None
    return onnxruntime.InferenceSession(model.SerializeToString(), disabled_optimizers=unwanted)


def concatenating(positions="positions = Identity(position_ids)", **options):
    more = "int32[B, S] position_ids," if "position_ids" in positions else ""
    return session_of(CONCATENATING.format(positions=positions), more, **options)


GRAPHS = {
    "fused": lambda: session_of(FUSED),
    "fused, symbolic head size": lambda: session_of(FUSED, head="D"),
    "fused, float16": lambda: session_of(FUSED, dtype=np.float16),
    "concatenating": concatenating,
}


def assert_scored_right(session, prompts, results):
    names = [node.name for node in session.get_inputs()]
    is_half = "float16" in session.get_outputs()[0].type
    empty = np.zeros((1, 1, 0, HEAD), np.float16 if is_half else np.float32)
    for prompt, result in zip(prompts, results, strict=True):
        for sequence, terms in zip(result.sequences, result.token_log_probs, strict=True):
            for depth, token in enumerate(sequence):
                tokens = np.array([[*prompt, *sequence[:depth]]])
                feed = {
                    "input_ids": tokens,
                    "attention_mask": np.ones_like(tokens),
                    "position_ids": np.arange(tokens.size, dtype=np.int32)[None],
                }
                logits = session.run(["logits"], {name: feed.get(name, empty) for name in names})
                row = logits[0][0, -1].astype(float)
                expected = row[token] - np.logaddexp.reduce(row)
                assert terms[depth] == pytest.approx(expected, abs=5e-3 if is_half else 1e-5)


@pytest.mark.parametrize("name", GRAPHS)
def test_log_probs_match_a_fresh_scoring_as_the_cache_grows(name):
    session = GRAPHS[name]()
    step = model_step(session, PROMPTS)
    options = {"max_length": [40, 3, 20], "batch": 3}
    assert_scored_right(session, PROMPTS, sbs.greedy_search(step, **options))
    # More rows than tokens, so that rows are still being added at depth 2.
    wide = sbs.stochastic_beam_search(step, 30, seed=1, eos=0, **options)
    assert [len(samples) for samples in wide] == [30, 30, 30]
    assert_scored_right(session, PROMPTS, wide)
    assert_scored_right(session, PROMPTS, sbs.beam_search(step, 4, **options))


def test_callbacks_on_one_session_reuse_memory_without_disturbing_each_other():
    session = session_of(FUSED)
    lasting = model_step(session, PROMPTS[0])

    def interrupted(beams):
        prompts = [[beams.depth % VOCABULARY] * (1 + beams.depth % 3)]
        inner = sbs.beam_search(model_step(session, prompts), 3, max_length=4)
        assert_scored_right(session, prompts, [inner])
        return lasting(beams)

    outer = sbs.stochastic_beam_search(interrupted, 4, max_length=36, seed=1)
    assert_scored_right(session, PROMPTS[:1], [outer])


@pytest.mark.parametrize("name", ["fused", "concatenating"])
def test_an_interrupted_or_repeated_step_gives_the_same_logits(name):
    session = GRAPHS[name]()
    assert_survives_interrupts(lambda: model_step(session, PROMPTS), batch=3)


SHIFTS_PAST_1024 = """
    switch = Constant<value = int64 {1024}>()
    is_long = Greater(total, switch)
    shift = CastLike(is_long, position_ids)
    positions = Add(position_ids, shift)
"""


def test_positions_may_not_change_their_meaning_under_the_cache():
    def decode(session, lengths, max_length):
        prompts = [[5] * length for length in lengths]
        step = model_step(session, prompts)
        results = sbs.greedy_search(step, max_length=max_length, batch=len(prompts))
        assert_scored_right(session, prompts, results)

    decode(concatenating(), [1022, 3], 5)
    session = concatenating(SHIFTS_PAST_1024)
    decode(session, [1022], 3)  # the graph reads 1,024 tokens
    decode(session, [1025], 3)
    for lengths, max_length in ([1022], 4), ([1024], 2), ([1025, 3], 2):
        with pytest.raises(ValueError, match="rotary frequencies change past 1024 tokens"):
            decode(session, lengths, max_length)


def test_a_graph_that_padding_would_shift_takes_only_equal_prompts():
    session, prompts = concatenating("positions = Range(past_length, total, one)"), [[5, 6], [7, 8]]
    results = sbs.stochastic_beam_search(
        model_step(session, prompts), 4, max_length=5, batch=2, seed=1
    )
    assert_scored_right(session, prompts, results)
    with pytest.raises(ValueError, match="padding changes its logits"):
        model_step(session, PROMPTS)


def needs_runtime(minor, otherwise):
    is_older = tuple(map(int, onnxruntime.__version__.split(".")[:2])) < (1, minor)
    return pytest.mark.skipif(is_older, reason=f"ONNX Runtime before 1.{minor} {otherwise}")


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: concatenating("positions = Range(zero, length, one)"), "with a cache differ"),
        (lambda: session_of(FUSED, "bool[1] use_cache_branch,"), "cannot supply: use_cache_branch"),
        (lambda: session_of(FUSED, names={"past_v": "past.0.conv"}), "cannot supply: past.0.conv"),
        (lambda: session_of(FUSED, names={"present_v": "other"}), "has no present.0.value"),
        (lambda: session_of(FUSED, names={"logits": "hidden"}), "has no logits"),
        (lambda: session_of(FUSED, head=8), "does not run on one token"),
        pytest.param(
            lambda: session_of(WINDOWED, head="D"),
            "windowed_kv_cache=false",
            marks=needs_runtime(29, "has no such cache"),
        ),
        pytest.param(
            lambda: session_of(FUSED.replace("newest32, total32", "total32, total32"), head="D"),
            "seqlens_k",
            marks=needs_runtime(26, "aborts on this graph"),
        ),
        (lambda: concatenating(dtype=np.float64), r"logits is a tensor\(double\)"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_other_graphs_are_refused_with_the_reason(build, message):
    session = build()
    with pytest.raises(ValueError, match=f"cannot decode this graph.*{message}"):
        model_step(session, [5, 6])


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        (([],), ValueError, "prompt 0 has none"),
        (([[5], []],), ValueError, "prompt 1 has none"),
        (([[5]], [[0]]), ValueError, "prompt 0 has none"),
        (([[5, 6]], [[1]]), ValueError, "shape of input_ids"),
        ((np.ones((1, 2, 3), int),), ValueError, "one sequence for each input"),
        (([0.5],), TypeError, "must be integers"),
        (([-1],), ValueError, "from 0 to 19"),
        (([20],), ValueError, "from 0 to 19"),
    ],
)
def test_bad_prompts_are_named(arguments, error, message):
    with pytest.raises(error, match=message):
        model_step(session_of(FUSED), *arguments)


def test_a_path_is_not_a_session_and_the_batch_must_match():
    with pytest.raises(TypeError, match="InferenceSession, not str; for an exported folder"):
        model_step("model.onnx", [5])
    with pytest.raises(ValueError, match="pass batch=3"):
        sbs.greedy_search(model_step(session_of(FUSED), PROMPTS), max_length=2)


def test_a_session_lives_as_long_as_its_callback_and_no_longer():
    session = session_of(FUSED)
    step, alive = model_step(session, [5]), weakref.ref(session)
    del session
    gc.collect()
    assert len(sbs.beam_search(step, 2, max_length=3)) == 2
    del step
    gc.collect()
    assert alive() is None
