"""`TextModel` on published models, at its defaults."""

import re
import sys

import pytest

import sbs_fast as sbs

pytest.importorskip("transformers")

import transformers as hf
from support import ROOT
from support.pretrained import ARTICLE, DISTILGPT2, SMOLLM2, export_int8, run, written_for

pytestmark = pytest.mark.pretrained

T5, FLAN_T5, BART = "google-t5/t5-small", "google/flan-t5-small", "facebook/bart-large-cnn"
GERMAN = "translate English to German: "


@pytest.mark.parametrize(
    ("name", "prompt", "limit"),
    [
        (BART, ARTICLE, None),
        (T5, GERMAN + "The house is small.", 512),
        (FLAN_T5, "Why is the sky blue?", 30),
        (DISTILGPT2, "The old lighthouse keeper", 30),
        (SMOLLM2, "The capital of France is", 30),
    ],
    ids=lambda value: str(value)[:24],
)
def test_the_tokens_are_those_of_transformers(name, prompt, limit):
    with sbs.TextModel(name) as model:
        [choice] = model.generate(prompt, max_tokens=limit)
    expected = written_for(name, prompt, limit).tolist()[0]
    read = model.engine.start_tokens or hf.AutoTokenizer.from_pretrained(name).encode(prompt)
    assert choice.tokens == expected[len(read) :]


def test_the_page_runs_from_top_to_bottom(monkeypatch):
    # The exports spare each block its calibration.
    make = sbs.TextModel
    monkeypatch.setattr(sbs.text, "TextModel", lambda name, **_: make(export_int8(name)[0]))
    blocks = re.findall(r"```python\n(.*?)```", (ROOT / "docs/text.md").read_text(), re.DOTALL)
    exec("\n".join(blocks), names := {})
    assert len(set(names["answers"].texts)) == 5
    assert names["votes"].most_common(1)[0][0] == "Paris" == names["capital"].texts[0]


def test_a_chat_stops_at_a_special_token_and_four_stopped_texts_differ():
    with sbs.TextModel(export_int8(SMOLLM2)[0], generation_config={"eos_token_id": []}) as model:
        [choice] = model.generate([{"role": "user", "content": "Say hi."}], stop="<|im_end|>")
        texts = model.generate("The capital of France is", n=4, stop=["."], seed=1).texts
    assert (choice.finish, choice.tokens[-1]) == ("stop", 2) and len(set(texts)) == 4


def test_t5_follows_a_regex_and_marks_what_it_cannot_write():
    with sbs.TextModel(export_int8(T5)[0]) as model:
        thanks = model.generate(GERMAN + "Thank you very much.", regex=r"(Vielen Dank|Nein)\.")
        assert thanks.texts == ["Vielen Dank."]
        assert model.translate("Austria is beautiful.", "en", "de") == "\ufffdsterreich ist schön."


def test_the_command_translates_a_document(tmp_path):
    lines = ["\ufeffGood morning.", "", "  “Mr. Lee is old. The house is small.” 68 °C is hot."]
    (tmp_path / "text").write_bytes("\r\n".join(lines).encode())
    command = [sys.executable, "-m", "sbs_fast", "translate", export_int8(T5)[0], tmp_path / "text"]
    first, blank, last = run(*command, "--target", "de").splitlines()
    assert (first, blank) == ("Guten Morgen.", "")
    assert re.fullmatch("  .(Herr|Mr.) Lee ist alt. Das Haus ist klein.. 68 °C ist heiß.", last)
