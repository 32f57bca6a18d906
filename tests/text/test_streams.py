"""A stream's pieces join to the first choice, and it never takes anything back."""

import gc
import time
from concurrent.futures import CancelledError

import pytest

pytest.importorskip("transformers")
pytest.importorskip("sentencex")

from support.tiny_text import text_model, tokenizer_of, writing


def pieces_of(model, tokens, **options):
    """The engine waits until each step's news has been read, so no two pieces are joined."""
    step = writing(model, tokens).engine.step

    def slowly(requests, beams):
        time.sleep(0.01)
        return step(requests, beams)

    model.engine.step = slowly
    stream = model.stream("a", **options)
    pieces = list(stream)
    assert "".join(pieces) == stream.result()[0].text and all(pieces)
    return pieces


@pytest.mark.parametrize("kind", ["bytes", "pieces with bytes"])
def test_no_piece_holds_part_of_a_character(kind):
    text = "the 👩‍👩‍👧 你好, 香蕉🍌é"
    tokens = tokenizer_of(kind).encode(text)
    pieces = pieces_of(text_model("llama", kind), tokens)
    assert "".join(pieces).strip() == text and len(pieces) > 3
    cut = pieces_of(text_model("llama", kind), tokens, max_tokens=len(tokens) - 1)
    assert "".join(cut).strip() == text[:-1] + "\ufffd"


@pytest.mark.parametrize(
    ("stop", "expected"),
    [
        ("ld h", "the o"),
        ("好吗", "the old house 你好 is 你"),
        (["old x", "吗!"], "the old house 你好 is 你好吗"),
        ("the", ""),
    ],
)
def test_no_piece_holds_part_of_a_stop_string(stop, expected):
    tokens = tokenizer_of("bytes").encode("the old house 你好 is 你好吗")
    assert "".join(pieces_of(text_model(), tokens, stop=stop)) == expected


@pytest.mark.parametrize("distinct", ["text", "tokens", None])
@pytest.mark.parametrize("options", [{}, {"stop": "e"}, {"regex": "[a-z ]{1,9}", "prefix": "th"}])
def test_the_first_of_several_draws_streams(distinct, options):
    options = options | {"n": 4, "max_tokens": 9, "logit_bias": {1: 3.0}, "distinct": distinct}
    with text_model() as model:
        for seed in range(25):
            stream = model.stream("a", seed=seed, **options)
            assert "".join(stream) == stream.result()[0].text
            assert stream.result()[:] == model.generate("a", seed=seed, **options)[:]


@pytest.mark.parametrize("n", [1, 3])
@pytest.mark.parametrize("ending", ["close", "drop"])
def test_text_comes_before_the_end_and_closing_cancels(n, ending):
    model = text_model()
    step = model.engine.step
    model.engine.step = lambda *both: time.sleep(0.05) or step(*both)
    stream = model.stream("a", n=n, min_tokens=512, regex=".*")
    future = stream._future
    assert next(stream) and not future.done()
    if ending == "close":
        stream.close()
        assert list(stream) == []
    del stream
    gc.collect()
    with pytest.raises(CancelledError):
        future.result(5)
    model.close()


@pytest.mark.parametrize("options", [{"beams": 3}, {"choices": [" the old dog", " the house"]}])
def test_beams_and_choices_come_whole(options):
    stream = text_model().stream("a", max_tokens=6, **options)
    assert list(stream) == stream.result().texts


def test_a_dead_end_raises():
    model = writing(text_model(), tokenizer_of("bytes").encode("the dog"))
    with pytest.raises(ValueError, match="dead end"):
        list(model.stream("a", regex="the house"))


def test_a_distinct_function_is_refused():
    with pytest.raises(ValueError, match="distinct function"):
        text_model().stream("a", distinct=len)
