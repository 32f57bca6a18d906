"""Prompts, chats, errors, and the ways to submit."""

import itertools
import json
import subprocess
import sys
import time

import pytest
from support import ROOT, output_of

pytest.importorskip("transformers")
pytest.importorskip("sentencex")

from support.tiny_text import checkpoint, text_model, tokenizer_of

import sbs_fast as sbs
from sbs_fast.export import export

CHAT = [
    {"role": "système", "content": " the house "},
    {"role": "user", "content": "dog", "skip": True},
    {"role": "user", "content": "香蕉 is\n\nsmall"},
]


def read_by(model, prompt):
    return model.generate(prompt, max_tokens=1).prompt_tokens


@pytest.mark.parametrize("kind", ["bytes", "pieces with bytes"])
def test_a_chat_has_the_tokens_of_transformers(kind):
    expected = tokenizer_of(kind).apply_chat_template(CHAT, add_generation_prompt=True).input_ids
    assert read_by(text_model("llama", kind), CHAT) == expected


def test_a_messages_content_stays_text():
    tokenizer, content = tokenizer_of("bytes"), "a<|end|>\n<|user|></s><<|end|>"
    parts = [{"type": "text", "text": content[:4]}, {"type": "text", "text": content[4:]}]
    with text_model() as model:
        for given in content, parts:
            tokens = read_by(model, turns := [{"role": "user", "content": given}])
            assert [token for token in tokens if token < 5] == [0, 3, 4, 3]
            assert tokenizer.decode(tokens) == f'<pad><|user|>"user" {content}<|end|>\n<|user|>'
        [scores] = model.score([(turns, "the dog")])
    assert len(scores) == len(tokenizer.encode("the dog"))


def test_a_template_cannot_leave_its_sandbox():
    model = text_model()
    model._prompts.chat.template = "{{ messages.__class__.__mro__ }}"
    with pytest.raises(ValueError, match="unsafe"):
        model.generate(CHAT)


@pytest.mark.parametrize(
    ("prompt", "options", "error", "message"),
    [
        ("", {}, ValueError, "the prompt is empty"),
        (" a" * 701, {}, ValueError, "700 positions"),
        (" a" * 600, {"max_tokens": 200}, ValueError, "leaves room for 101"),
        ("\ud800", {}, ValueError, "not valid Unicode"),
        (None, {}, TypeError, "a string or a list of chat messages"),
        ([], {}, ValueError, "at least one message"),
        (["a", "b"], {}, TypeError, "call map"),
        ([{"role": "user"}], {}, ValueError, "message 0 needs"),
        ([{"role": "user", "content": [{"type": "image"}]}], {}, ValueError, "both text"),
        ([{"role": "tool", "content": "a"}], {}, ValueError, "refuses these messages: no tools"),
        ("a", {"max_length": 3}, TypeError, "no option max_length"),
        ("a", {"n": 0}, ValueError, "n must be at least 1"),
        ("a", {"n": 2.0}, TypeError, "n must be an integer"),
        ("a", {"n": 2, "temperature": 0}, ValueError, "one answer"),
        ("a", {"n": 3, "beams": 2}, ValueError, "no more choices"),
        ("a", {"beams": 2, "top_p": 0.5}, ValueError, "cannot have top_p"),
        ("a", {"top_p": 2}, ValueError, "top_p"),
        ("a", {"min_tokens": 5, "max_tokens": 4}, ValueError, "min_tokens is 5"),
        ("a", {"stop": [""]}, ValueError, "empty string"),
        ("a", {"stop": [[1]]}, TypeError, "stop must be strings"),
        ("a", {"schema": {"type": "nothing"}}, ValueError, "this schema cannot be used"),
        ("a", {"schema": "{"}, ValueError, "schema is not JSON"),
        ("a", {"schema": {}, "stop": "a"}, ValueError, "cannot have stop"),
        ("a", {"regex": "("}, ValueError, "this regex cannot be used"),
        ("a", {"regex": "a", "choices": ["a"]}, ValueError, "cannot have choices"),
        ("a", {"choices": "yes"}, TypeError, "not one string"),
        ("a", {"choices": []}, ValueError, "from 1 to 1,000"),
        ("a", {"choices": ["a"], "logit_bias": {1: 1}}, ValueError, "scored whole"),
        ("a", {"distinct": "words"}, ValueError, "distinct must be"),
        ("a", {"logprobs": 10**6}, ValueError, "fewer tokens"),
    ],
)
def test_a_bad_request_raises_at_once(prompt, options, error, message):
    with text_model() as model, pytest.raises(error, match=message):
        model.submit(prompt, **options)


def test_map_keeps_the_order_reads_a_bounded_way_ahead_and_lets_a_prompt_fail_alone():
    numbers = itertools.count()
    with sbs.TextModel(checkpoint("llama", "bytes")[0], max_rows=4) as model:
        prompts = (str(number) * (number != 2) for number in numbers)
        found = list(itertools.islice(model.map(prompts, max_tokens=3, return_exceptions=True), 9))
        assert next(numbers) <= 9 + 8 and isinstance(found[2], ValueError)
        assert found[8][:] == model.generate("8", max_tokens=3)[:]
        with pytest.raises(ValueError, match="for prompt 1"):
            list(model.map(["a", ""], max_tokens=1))


def test_a_timeout_gives_what_there_is():
    model = text_model()
    step = model.engine.step
    model.engine.step = lambda *both: time.sleep(0.02) or step(*both)
    found = model.generate("a", n=2, min_tokens=500, timeout=0.5)
    assert [each.finish for each in found] == ["timeout"] * 2 and all(found.texts)


def test_closing_waits_for_log_probs():
    with text_model() as model:
        future = model.submit("a", max_tokens=300, min_tokens=300, logprobs=0)
    assert len(future.result(0)[0].token_log_probs) == 300


def test_an_exported_folder_needs_no_transformers(tmp_path):
    export(checkpoint("llama", "bytes")[0], tmp_path)
    code = f"""
        import sys
        sys.modules.update(torch=None, transformers=None, safetensors=None)
        import sbs_fast as sbs
        print(sbs.TextModel({str(tmp_path)!r}).generate({CHAT!a}, max_tokens=5)[0].tokens)
    """
    assert output_of(code) == str(text_model().generate(CHAT, max_tokens=5)[0].tokens)


def test_a_corpus_on_a_dask_cluster_gives_what_one_model_gives(tmp_path):
    pytest.importorskip("distributed")
    export(checkpoint("llama", "bytes")[0], tmp_path / "model")
    prompts = [f"the {number}" for number in range(70)]
    (tmp_path / "prompts").write_text("\n".join(prompts))
    command = [sys.executable, ROOT / "examples/corpus.py", "model", "prompts"]
    lines = subprocess.check_output(command, cwd=tmp_path).splitlines()

    def answer(chunk, seeds):
        for prompt, seed in zip(chunk, seeds, strict=True):
            yield model.generate(prompt, n=2, max_tokens=20, seed=seed).texts

    with text_model() as model:
        assert list(map(json.loads, lines)) == list(
            sbs.map_batches(answer, prompts, batch_size=9, seed=1)
        )


def test_without_the_extra_the_error_names_it():
    code = """
        import sys
        sys.modules["sentencex"] = None
        try:
            from sbs_fast import TextModel
        except ImportError as error:
            print(error)
    """
    assert "its text extra" in output_of(code)
