"""What the step callback gets, and what it may return."""

import collections
import dataclasses
import pickle

import numpy as np
import pytest
from support import assert_identical, fixed_step, log, random_table, tuples

import sbs_fast as sbs

TABLE = random_table(6, dtype=np.float32)
OPTIONS = {"max_length": 12, "bos": 1, "eos": 0}
each_search = pytest.mark.parametrize("search", [sbs.stochastic_beam_search, sbs.beam_search])


def step(beams):
    return TABLE[beams.last]


def draw(step, **options):
    return sbs.stochastic_beam_search(step, 5, seed=1, **OPTIONS | options)


@each_search
def test_rows_stay_put_and_moves_update_a_cache(search):
    inputs, k = 5, 7
    cache = np.full((inputs * k, 13), -1)
    cache[:inputs, 0] = np.arange(inputs)
    moved = []

    def checking_step(beams):
        rows, parents, (source, target) = len(beams), beams.parents, beams.moves
        assert not set(source) & set(target)
        assert target.tolist() == [row for row in range(rows) if parents[row] != row]
        assert all(parents[parent] == parent for parent in parents if parent < rows)
        cache[target] = cache[source]
        if beams.depth > 0:
            cache[:rows, beams.depth] = beams.last
            assert (beams.tokens != 0).all()
        np.testing.assert_array_equal(cache[:rows, 0], beams.input_indices)
        np.testing.assert_array_equal(cache[:rows, 1 : beams.depth + 1], beams.tokens)
        for array in (beams.last, beams.tokens, beams.input_indices, parents, source, target):
            assert array.dtype == np.int64
        moved.append(len(target))
        return step(beams)

    search(checking_step, k, batch=inputs, **OPTIONS)
    assert moved[0] == 0 < sum(moved)


def test_the_callback_may_keep_and_change_its_arrays():
    kept = []

    def vandal(beams):
        logits, moves = step(beams), beams.moves
        kept.append((beams, beams.last.copy()))
        for array in (beams.parents, beams.input_indices, beams.tokens):
            array[...] = -7
        assert_identical(beams.moves, moves)
        return logits

    assert_identical(draw(vandal, state=np.zeros(1)), draw(step))
    for beams, last in kept:
        assert_identical(beams.last, last)
        assert (beams.tokens == -7).all()


def test_tokens_must_be_read_in_time():
    kept = []
    draw(lambda beams: kept.append(beams) or step(beams))
    for beams in kept:
        with pytest.raises(RuntimeError, match="before the search moves on"):
            _ = beams.tokens


def test_bos_for_each_input():
    search = sbs.BeamSearch(2, max_length=1, batch=3, bos=np.array([4, 5, 6]))
    assert search.beams.last.tolist() == [4, 5, 6]
    assert repr(search.beams) == "Beams(rows=3, depth=0)"


@each_search
def test_length_limits(search):
    depths = []

    def endless(beams):
        depths.append((beams.depth, sorted(set(beams.input_indices.tolist()))))
        return np.zeros((len(beams), 3))

    empty, short, long = search(endless, 2, max_length=[0, 1, 3], batch=3)
    assert depths == [(0, [0, 1, 2]), (1, [2]), (2, [2])]
    assert (tuples(empty), empty.log_probs.tolist()) == ([()], [0])
    assert (short.lengths.tolist(), long.lengths.tolist()) == ([1, 1], [3, 3])
    assert not np.concatenate([empty.finished, short.finished, long.finished]).any()
    assert tuples(search(lambda _: pytest.fail("asked"), 2, max_length=0)) == [()]
    assert search(lambda _: pytest.fail("asked"), 2, max_length=5, batch=0) == []


@each_search
def test_done_rows_are_finished_leaves(search):
    def stops_after_one(beams):
        done = beams.last == 1
        return sbs.Step(np.where(done[:, None], np.nan, np.zeros(2)), done=done)

    result = search(stops_after_one, 9, max_length=3, bos=0, min_length=3)
    assert dict(zip(tuples(result), result.finished, strict=True)) == {
        (1,): True,
        (0, 1): True,
        (0, 0, 0): False,
        (0, 0, 1): False,
    }


@each_search
def test_ragged_rows_and_a_changing_vocabulary(search):
    def ragged(beams):
        return [np.zeros(last + 1, ["f2", "f4", "f8"][last]) for last in beams.last]

    result = search(ragged, 99, max_length=2, bos=2)
    probs = dict(zip(tuples(result), np.exp(result.log_probs), strict=True))
    assert probs == pytest.approx({(a, b): 1 / 3 / (a + 1) for a in range(3) for b in range(a + 1)})
    assert len(search(lambda b: np.zeros((len(b), 3 - b.depth)), 99, max_length=3)) == 6


def misaligned(logits):
    return np.frombuffer(b"x" + logits.tobytes(), logits.dtype, offset=1).reshape(logits.shape)


@pytest.mark.parametrize(
    "layout",
    [
        np.asfortranarray,
        misaligned,
        list,
        lambda logits: np.stack([logits * np.nan, logits], axis=1)[:, 1],
        lambda logits: logits[::-1].copy()[::-1],
        lambda logits: logits[:, ::-1].copy()[:, ::-1],
        lambda logits: logits.astype(">f4"),
        lambda logits: sbs.Step(logits),
    ],
)
def test_any_layout_of_logits(layout):
    assert_identical(draw(lambda beams: layout(step(beams))), draw(step))


@pytest.mark.parametrize("options", [{}, {"min_length": 3}, {"min_length": 3, "top_p": 0.9}])
def test_logits_are_never_written(options):
    logits = random_table(600)[:5].copy()
    draw(lambda beams: logits[: len(beams)], **options)
    assert_identical(logits, random_table(600)[:5])


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float32", "float64"])
def test_torch_logits(dtype):
    torch = pytest.importorskip("torch")
    table = torch.tensor(TABLE, requires_grad=True).to(getattr(torch, dtype))
    plain = table.detach().double().numpy().astype("f8" if dtype == "float64" else "f4")
    strided = torch.stack([table, table], dim=1)
    assert_identical(draw(lambda b: strided[b.last][:, 1]), draw(lambda b: plain[b.last]))


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float32"])
def test_jax_logits_and_state(dtype):
    jnp = pytest.importorskip("jax.numpy")
    table = jnp.asarray(TABLE, dtype)
    plain = np.asarray(table, np.float32)
    result = draw(lambda b: (table[b.last], b.state + 1), state=jnp.zeros(1))
    assert_identical(result, draw(lambda b: plain[b.last]))


@dataclasses.dataclass(frozen=True)
class Memory:
    rows: object
    nothing: None = None


Pair = collections.namedtuple("Pair", "first second")


@pytest.mark.parametrize("axis", [1, -1])
def test_nested_state(axis):
    def nest(array):
        return {"a": [Pair(array, (array + 1,))], "b": Memory(array + 2)}

    def nested_step(beams):
        sums = beams.tokens[:, :-1].sum(axis=1)[None]
        np.testing.assert_array_equal(beams.state["a"][0].first, sums)
        np.testing.assert_array_equal(beams.state["a"][0].second[0], sums + 1)
        np.testing.assert_array_equal(beams.state["b"].rows, sums + 2)
        return step(beams), nest(beams.tokens.sum(axis=1)[None])

    result = draw(nested_step, state=nest(np.zeros((1, 1), int)), state_axis=axis)
    assert_identical(result, draw(step))


def test_state_is_copied_and_kept_when_none_is_returned():
    initial = np.zeros(1, int)

    def in_place(beams):
        beams.state += beams.last
        np.testing.assert_array_equal(beams.state, 1 + beams.tokens.sum(axis=1))
        return step(beams)

    draw(in_place, state=initial)
    assert initial.tolist() == [0]


def test_an_lstm():
    torch = pytest.importorskip("torch")
    torch.manual_seed(0)
    embed, lstm, head = torch.nn.Embedding(6, 8), torch.nn.LSTM(8, 8, 2), torch.nn.Linear(8, 6)

    def lstm_step(beams):
        output, state = lstm(embed(torch.from_numpy(beams.last))[None], beams.state)
        return head(output[0]), state

    result = draw(lstm_step, state_axis=1)  # no initial state: torch starts from zeros
    for tokens, log_prob in zip(tuples(result), result.log_probs, strict=True):
        fresh = head(lstm(embed(torch.tensor([1, *tokens[:-1]])))[0]).log_softmax(1)
        assert fresh[range(len(tokens)), tokens].sum().item() == pytest.approx(log_prob, abs=1e-5)


@pytest.mark.parametrize(
    ("make", "function", "seed"),
    [
        (sbs.StochasticBeamSearch, sbs.stochastic_beam_search, {"seed": 1}),
        (sbs.BeamSearch, sbs.beam_search, {}),
    ],
)
def test_owning_the_loop(make, function, seed):
    search = make(5, **seed, **OPTIONS)
    with pytest.raises(RuntimeError, match="not done"):
        search.result()
    while not search.done:
        search.advance(step(search.beams))
    assert_identical(search.result(), function(step, 5, **seed, **OPTIONS))
    with pytest.raises(RuntimeError, match="is done"):
        search.advance(TABLE[:1])


@each_search
def test_results(search):
    result = search(fixed_step(log([0.5, 0.5])), 9, max_length=2, eos=0)
    order = np.lexsort(result.tokens.T[::-1])
    assert result.tokens[order].tolist() == [[0, -1], [1, 0], [1, 1]]
    assert (result.token_log_probs[order] / np.log(0.5)).tolist() == [[1, 0], [1, 1], [1, 1]]
    assert result.finished[order].tolist() == [True, True, False]
    assert "3 sequences" in repr(result) and "[1 0]" in repr(result)
    assert_identical(pickle.loads(pickle.dumps(result)), result)
    with pytest.raises(dataclasses.FrozenInstanceError):
        result.tokens = None


@pytest.mark.parametrize("search", [sbs.stochastic_beam_search, sbs.beam_search])
def test_a_grid_holds_each_inputs_rows_even_when_some_inputs_have_ended(search):
    encoded = np.random.default_rng(0).normal(size=(4, 5, 5))
    shapes = set()

    def on_grid(beams):
        rows, cells = beams.grid()
        shapes.add(rows.shape)
        assert rows.min() >= 0 and rows.max() < len(beams)
        assert rows.shape[1] == np.bincount(beams.input_indices).max()
        logits = encoded[np.arange(4)[:, None], beams.last[rows]]
        return logits.reshape(rows.size, -1)[cells]

    options = {"max_length": [6, 0, 6, 2], "bos": 1, "eos": 0, "batch": 4}
    options |= {"seed": 1} if search is sbs.stochastic_beam_search else {}
    expected = search(
        lambda beams: encoded[beams.input_indices, beams.last], [7, 2, 3, 9], **options
    )
    assert_identical(search(on_grid, [7, 2, 3, 9], **options), expected)
    assert {inputs for inputs, _ in shapes} == {4} and len(shapes) > 2
