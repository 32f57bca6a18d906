"""What the choices are: distinct, stopped, started and constrained."""

import itertools
import json
import re
from collections import Counter

import numpy as np
import pytest
from scipy import stats

pytest.importorskip("transformers")
pytest.importorskip("sentencex")

import torch
from support.tiny_text import checkpoint, scripted, text_model, tokenizer_of, writing

MODELS = [("llama", "bytes"), ("llama", "pieces with bytes"), ("t5", "pieces"), ("bart", "bytes")]
SCHEMA = {
    "type": "object",
    "properties": {"pet": {"enum": ["dog", "香蕉"]}, "age": {"type": "integer", "minimum": 1}},
    "required": ["pet", "age"],
    "additionalProperties": False,
}


def ids(*names):
    return tokenizer_of("pieces with bytes").convert_tokens_to_ids(list(names))


def spelling_model():
    """Return a model whose texts have several spellings, and the probability of each text."""
    names, chances = ["o", "u", "ou", "</s>"], [0.35, 0.3, 0.15, 0.2]
    model = text_model("llama", "pieces with bytes")
    logits = np.full(model.engine.manifest.vocab_size, -np.inf)
    logits[ids(*names)] = np.log(chances)
    texts = Counter()
    for path in itertools.product(range(4), repeat=2):
        text = "".join(names[i] for i in path).partition("</s>")[0]
        texts[text] += chances[path[0]] * chances[path[1]]
    return scripted(model, lambda _: logits), texts


def assert_fits(draws, chances):
    counts = Counter(draws)
    assert counts.keys() <= chances.keys()
    expected = len(draws) * np.array(list(chances.values()))
    assert stats.chisquare([counts[key] for key in chances], expected).pvalue > 1e-3


def pairs_drawn(model, trials, **options):
    futures = [model.submit("a", n=2, seed=seed, **options) for seed in range(trials)]
    return [tuple(future.result().texts) for future in futures]


def without_replacement(p):
    return {(a, b): p[a] * p[b] / (1 - p[a]) for a, b in itertools.permutations(p, 2)}


def test_distinct_texts_are_an_exact_sample_without_replacement():
    model, texts = spelling_model()
    assert_fits(pairs_drawn(model, 4000, max_tokens=2), without_replacement(texts))
    assert any(a == b for a, b in pairs_drawn(model, 300, max_tokens=2, distinct="tokens"))


def test_independent_choices_follow_the_product():
    model, p = spelling_model()
    chances = {(a, b): p[a] * p[b] for a, b in itertools.product(p, repeat=2)}
    assert_fits(pairs_drawn(model, 4000, max_tokens=2, distinct=None), chances)


def test_weights_keys_and_trees_that_run_out():
    model, texts = spelling_model()
    every = model.generate("a", n=99, max_tokens=2, distinct="tokens")
    assert every.weights[np.array(every.texts) == "ou"].sum() == pytest.approx(texts["ou"])
    assert sorted(model.generate("a", n=99, max_tokens=2).texts) == sorted(texts)
    lengths = model.generate("a", n=9, max_tokens=2, distinct=lambda text: len(text) or None)
    assert sorted(map(len, lengths.texts)) == [1, 2, 3, 4]
    with pytest.raises(ValueError, match='distinct="tokens"'):
        _ = lengths.weights
    beams = model.generate("a", beams=13, n=13, max_tokens=2).texts
    assert len(beams) == len(set(beams)) == len(texts)


def test_it_gives_up_after_16_draws_for_each_choice():
    seen = []
    assert len(text_model().generate("a", n=3, max_tokens=3, distinct=seen.append)) == 0
    assert len(seen) == 48


def test_texts_that_stop_alike_count_once():
    paths = [ids("o", "."), ids("o", ".", "u"), ids("ou", "."), ids("o", "u", "."), ids("a", ".")]
    model = writing(text_model("llama", "pieces with bytes"), *paths)
    assert sorted(model.generate("a", n=4, stop=".").texts) == ["a", "o", "ou"]


@pytest.mark.parametrize(
    ("stop", "text", "count"),
    [("ld ho", "the o", 4), (["door", "use"], "the old ho", 6), ("<|end|>", "the old house", 7)],
)
@pytest.mark.parametrize("before", [0, 60])
def test_a_stop_string_is_found_wherever_tokens_split_it(stop, text, count, before):
    tokens = ids(*"a" * before, "▁the", "▁old", "▁", "h", "ou", "s", "e", "<|end|>", "▁a")
    [choice] = writing(text_model("llama", "pieces with bytes"), tokens).generate("a", stop=stop)
    assert (choice.text, choice.finish) == ("a" * before + " " + text, "stop")
    assert choice.tokens == tokens[: before + count + 1]


def test_a_leading_space_survives_unless_the_text_starts_there():
    tokens = tokenizer_of("pieces").convert_tokens_to_ids(["▁the", "▁", "<unk>", "ll"])
    assert writing(text_model("t5", "pieces"), tokens).generate("a").texts == ["the \ufffdll"]
    model = writing(text_model("llama", "pieces with bytes"), ids("▁the"))
    assert [model.generate(prompt).texts for prompt in ("a", "<pad>")] == [[" the"], ["the"]]


@pytest.mark.parametrize("search", [{}, {"beams": 3, "n": 2}, {"n": 3}], ids=str)
@pytest.mark.parametrize("prefix", ["the ol", "the ", "s", " a dog.", "ou"])
@pytest.mark.parametrize(("family", "kind"), MODELS)
def test_every_choice_starts_with_the_prefix(family, kind, prefix, search):
    found = text_model(family, kind).generate("the h", prefix=prefix, max_tokens=9, **search)
    assert found and all(text.startswith(prefix) for text in found.texts)


def test_a_prefix_gives_back_its_last_token():
    model = writing(text_model("llama", "pieces with bytes"), ids("▁old"))
    [choice] = model.generate("a", prefix=" the ")
    assert (choice.text, choice.tokens) == (" the old", ids("▁the", "▁old", "</s>"))


@pytest.mark.parametrize("search", [{}, {"beams": 3}, {"n": 3}], ids=str)
@pytest.mark.parametrize(("family", "kind"), MODELS)
def test_a_regex_holds_whatever_the_config_bans(family, kind, search):
    config = {"min_length": 30, "no_repeat_ngram_size": 1, "forced_eos_token_id": 1}
    model, pattern = text_model(family, kind, **config), r"^(the|a) (dog|door) \d\d$"
    found = model.generate("the house", regex=pattern, **search)
    assert len(found) == search.get("n", 1) and {each.finish for each in found} == {"stop"}
    assert all(re.fullmatch(pattern, text) for text in found.texts)


@pytest.mark.parametrize(("family", "kind"), [each for each in MODELS if each[0] != "t5"])
def test_what_stops_under_a_schema_parses(family, kind):
    options = {"n": 20, "seed": 1, "max_tokens": 40, "prefix": '{"pe'}
    found = text_model(family, kind).generate("a", schema=SCHEMA, **options)
    whole = [json.loads(each.text) for each in found if each.finish == "stop"]
    assert whole and {each["pet"] for each in whole} <= {"dog", "香蕉"}


@pytest.mark.parametrize("options", [{"schema": SCHEMA}, {"choices": ["{}"]}, {"prefix": "{"}])
def test_what_the_vocabulary_cannot_spell_raises(options):
    with pytest.raises(ValueError, match="vocabulary cannot spell"):
        text_model("t5", "pieces").generate("a", **options)


def scores_of_transformers(family, kind, prompt, text):
    """Those of the text's tokens and of the end token."""
    model, tokenizer = checkpoint(family, kind)[1], tokenizer_of(kind)
    source = tokenizer.encode(prompt)
    if family == "llama":
        tokens = [*tokenizer.encode(prompt + text)[len(source) :], 1]
        logits = model(torch.tensor([source + tokens[:-1]])).logits[0, len(source) - 1 :]
    else:
        tokens = [*tokenizer.encode(text, add_special_tokens=False), 1]
        logits = model(torch.tensor([source]), labels=torch.tensor([tokens])).logits[0]
    return logits.log_softmax(-1)[range(len(tokens)), tokens].detach().numpy()


@pytest.mark.parametrize(("family", "kind"), MODELS)
def test_scores_and_choices_are_those_of_transformers(family, kind):
    texts = [f"{' ' * (family == 'llama')}{each}" for each in ("dog", "the", "a door", "old")]
    expected = [scores_of_transformers(family, kind, "the house", text) for text in texts]
    with text_model(family, kind) as model:
        for found, theirs in zip(
            model.score(("the house", x) for x in texts), expected, strict=True
        ):
            np.testing.assert_allclose(
                found, theirs[: -1 if family == "llama" else None], atol=2e-3
            )
        ranked = model.generate("the house", choices=texts, beams=4, n=4).texts
    assert ranked == [texts[i] for i in np.argsort([-each.sum() for each in expected])]


def test_choices_are_drawn_in_proportion():
    texts = [" the", " a", " old"]
    totals = np.array([scores_of_transformers("llama", "bytes", "a", x).sum() for x in texts])
    chances = np.exp(totals.astype(float) / 4)
    p = dict(zip(texts, chances / chances.sum(), strict=True))
    draws = pairs_drawn(text_model(), 1500, choices=texts, temperature=4)
    assert_fits(draws, without_replacement(p))


def test_a_score_counts_from_the_first_token_that_reaches_into_the_continuation():
    with text_model() as model:
        split, whole, none = model.score([("the ho", "use is"), ("the", " house is"), ("the", "")])
    assert split.tolist() == whole.tolist() and len(whole) == 2 and len(none) == 0


def test_log_probs_are_the_models_own():
    with text_model() as model:
        [plain] = model.generate("the", max_tokens=4, logprobs=3)
        best, second = (token for token, _ in plain.alternatives[0][:2])
        options = {"logit_bias": {best: -np.inf}, "temperature": 0.01, "n": 2, "seed": 1}
        biased = model.generate("the", max_tokens=1, logprobs=3, **options)[0]
    assert plain.token_log_probs == [each[0][1] for each in plain.alternatives]
    assert (biased.tokens, biased.alternatives) == ([second], plain.alternatives[:1])
    assert biased.token_log_probs == [plain.alternatives[0][1][1]]
