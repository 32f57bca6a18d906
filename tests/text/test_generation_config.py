"""With no options, the tokens are those of transformers under the same generation config."""

import shutil

import pytest

pytest.importorskip("transformers")
pytest.importorskip("sentencex")

import transformers as hf
from support import STORED, tiny
from support.tiny_text import checkpoint, text_model, tokenizer_of

import sbs_fast as sbs
from sbs_fast.text import _settings

PROMPTS = ["the old house", "a small dog is at the door.", "is"]
BEAMS = {"num_beams": 3}
# It makes the end token likely, so that lengths and their penalties matter.
ENDING = {"sequence_bias": [[[1], 2.5]]}


def written_by_transformers(family, kind, prompt, config):
    model, inputs = checkpoint(family, kind)[1], tokenizer_of(kind)(prompt, return_tensors="pt")
    tokens = model.generate(**inputs, **config)[0].tolist()
    forced = "forced_bos_token_id" in config
    return tokens[len(inputs.input_ids[0]) if family == "llama" else 1 + forced :]


def assert_alike(family, kind, config):
    with text_model(family, kind, **config) as model:
        found = [each[0].tokens for each in model.map(PROMPTS)]
    assert found == [written_by_transformers(family, kind, each, config) for each in PROMPTS]
    return found


@pytest.mark.parametrize("search", [{}, BEAMS], ids=["greedy", "beams"])
@pytest.mark.parametrize(
    ("family", "kind"), [("llama", "bytes"), ("t5", "pieces"), ("bart", "pieces")]
)
@pytest.mark.parametrize(
    "config",
    [
        {"max_length": 19},
        {"max_new_tokens": 9, "repetition_penalty": 1.7, "no_repeat_ngram_size": 2},
        {"max_new_tokens": 9, "min_new_tokens": 4, "sequence_bias": [[[1], 9.0]]},
        {"max_length": 25, "min_length": 15, "sequence_bias": [[[1], 9.0]]},
        {"max_new_tokens": 6, "min_new_tokens": 6, "forced_eos_token_id": 1},
        {"max_new_tokens": 12, "length_penalty": 2.0, "early_stopping": True} | ENDING,
        {"max_new_tokens": 12, "length_penalty": 0.5, "early_stopping": "never"} | ENDING,
    ],
    ids=str,
)
def test_lengths_and_penalties(family, kind, search, config):
    assert_alike(family, kind, config | search)


@pytest.mark.parametrize("search", [{}, BEAMS, BEAMS | {"renormalize_logits": True}], ids=str)
@pytest.mark.parametrize(("family", "kind"), [("llama", "bytes"), ("bart", "pieces")])
def test_banned_tokens_and_phrases(family, kind, search):
    config = {"max_new_tokens": 7, "min_new_tokens": 3} | search
    plain = assert_alike(family, kind, config)
    last = tokenizer_of(kind).encode(PROMPTS[1])[-1]
    for bans in [
        {"bad_words_ids": [plain[0][1:3], plain[2][:3], [last, plain[1][0]], [1]]},
        {"bad_words_ids": [plain[0][:1]], "suppress_tokens": plain[1][1:2]},
        {"begin_suppress_tokens": [each[0] for each in plain]},
        {"sequence_bias": [[plain[0][:2], -3.0], [plain[1][:1], -2.0]]},
    ]:
        assert assert_alike(family, kind, config | bans) != plain


@pytest.mark.parametrize("length_penalty", [0.0, 1.0, 2.0, 4.0])
@pytest.mark.parametrize("search", [{}, {"num_beams": 4}], ids=["greedy", "beams"])
def test_a_forced_first_token_counts_in_the_length(search, length_penalty):
    config = {"forced_bos_token_id": 3, "forced_eos_token_id": 1, "length_penalty": length_penalty}
    config |= {"max_length": 9, "min_length": 3, "no_repeat_ngram_size": 3} | ENDING | search
    assert_alike("bart", "pieces", config)


def test_every_key_of_transformers_is_applied_harmless_or_refused():
    def is_refused(key):
        model.generation_config = {"eos_token_id": 1, "do_sample": True, key: 7}
        try:
            model.generate("a", max_tokens=1)
        except ValueError as error:
            return f"{key}=7" in str(error)
        return False

    others = set(vars(hf.GenerationConfig())) - _settings._APPLIED - _settings._HARMLESS
    with text_model() as model:
        others = {key for key in others if key[0] != "_"} | {"custom", "forced_bos_token_id"}
        assert "typical_p" in others and others == set(filter(is_refused, others))


def test_settings_that_are_off_or_idle_are_no_obstacle():
    with text_model(typical_p=0.5, num_beam_groups=1, diversity_penalty=0.0) as model:
        assert len(model.generate("a", max_tokens=1)) == 1


@pytest.mark.parametrize(
    ("config", "options", "expected"),
    [
        ({}, {"seed": 1}, "greedy"),
        ({"do_sample": True}, {}, "sample"),
        ({"do_sample": True}, {"beams": 2, "n": 2}, "beams"),
        ({"do_sample": True}, {"temperature": 0, "top_k": 3, "beams": 2}, "greedy"),
        (BEAMS, {"top_k": 0}, "sample"),
        (BEAMS, {"n": 2}, "sample"),
        (BEAMS, {"beams": 1}, "greedy"),
    ],
)
def test_the_caller_overrides_the_kind_of_search(config, options, expected):
    assert _settings.kind_of(options, config) == expected


def test_sampling_keeps_to_fifty_tokens_unless_told_otherwise():
    options = {"n": 80, "max_tokens": 1, "distinct": "tokens"}
    with text_model() as model:
        assert [len(model.generate("a", top_k=k, **options)) for k in (None, 0)] == [50, 80]


def test_limits():
    never_ends = {"suppress_tokens": [1]}
    with text_model(**never_ends) as model:
        assert len(model.generate("a")[0].tokens) == 512
        assert len(model.generate("a" + " a" * 599)[0].tokens) == 101
    with text_model(min_length=30, max_length=40, forced_eos_token_id=1) as model:
        [choice] = model.generate("a", max_tokens=5)
        assert (len(choice.tokens), choice.tokens[-1], choice.finish) == (5, 1, "length")
        with pytest.raises(ValueError, match="config's max_length; pass max_tokens"):
            model.generate(" a" * 40)


def test_a_folder_of_version_1_asks_for_a_config(tmp_path):
    folder = shutil.copytree(STORED / "model-1-t5", tmp_path / "model")
    with pytest.raises(ValueError, match="pass generation_config="):
        sbs.TextModel(folder)
    with pytest.raises(ValueError, match="has no tokenizer"):
        sbs.TextModel(folder, generation_config={})
    tokenizer_of("pieces").save_pretrained(folder)
    source = tiny.make("t5")
    source.generation_config.max_length = 4
    with sbs.TextModel(folder, generation_config=tiny.save(source)) as model:
        assert (
            len(model.generate("the old")[0].tokens)
            <= 3
            == model.generation_config["max_length"] - 1
        )
