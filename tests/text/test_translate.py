"""Documents, languages, and the commands."""

import json
import subprocess
import sys
from concurrent.futures import Future

import pytest

pytest.importorskip("transformers")
pytest.importorskip("sentencex")

import sentencepiece
import torch
import transformers as hf
from support import tiny
from support.tiny_text import CORPUS, checkpoint, text_model

import sbs_fast as sbs
from sbs_fast._cli._main import main
from sbs_fast.export import export
from sbs_fast.text import Choice, Generation, _translating
from sbs_fast.text._languages import Direction
from sbs_fast.text._prompts import Input

pytestmark = pytest.mark.filterwarnings("ignore:Recommended")

LINES = ["the old house is small", "a small dog is at the door", "the sea is not so old"]


def translated(text, write=lambda sentence: f"<{sentence}>", finish="stop"):
    """By a model with a token for each word, whose unknown word is "unreadable"."""

    def submit(given):
        (future := Future()).set_result(
            Generation([Choice(write(" ".join(given.source)), [], finish)], given.source)
        )
        return future

    direction = Direction("en", lambda sentence: Input([], sentence.split()))
    return _translating.translate(text, direction, submit, "unreadable", progress=False)


@pytest.mark.parametrize(
    "expected",
    [
        "",
        " \r\n\r\n\t<One line.>  \r\n\n<No end>",
        "<Mr. J. Lee is in the U.S. Army.>  <68 °C is hot!> <Is it?>",
        "<“It is late.> <We must go.”> <She left.>",
        '<He said, "Stop.> <Now."> <(They did.> <At once.)> <It isn\'t far.>',
        "<‘Go home.> <Don’t wait.’> <He went.>",  # noqa: RUF001
        "# <A heading>\n  - <An item.> <Another.>\n12. <Twelfth>\n---\n42\n> > <Quoted>",
        "<「你好。> <我很好。」> <你呢>",
    ],
)
def test_each_sentence_goes_alone_and_the_layout_stays(expected):
    text = expected.replace("<", "").replace("> >", "\0").replace(">", "").replace("\0", "> >")
    text = text if text.isascii() or "你" not in text else text.replace(" ", "")
    assert translated("\ufeff" + text) == expected


def test_a_long_sentence_is_cut_at_its_clauses_and_loses_no_word():
    sentence = ", ".join(" ".join(["word"] * 30) for _ in range(9)) + "."
    pieces = translated(sentence)[1:-1].split("> <")
    assert " ".join(pieces) == sentence and all(each[-1] in ",." for each in pieces)
    assert max(len(each.split()) for each in pieces) <= 100
    assert translated("word " * 20_000).count("word") == 20_000


def test_a_sentence_that_the_model_shortens_is_tried_in_halves():
    sentence = "The committee met on Monday, and its members then talked for many hours about it."
    found = translated(sentence, lambda text: text.upper().partition(", ")[0])
    assert found == sentence.upper()


@pytest.mark.parametrize(
    ("text", "options", "expected", "warning"),
    [
        ("Good day.", {"write": lambda _: ""}, "Good day.", "the source stands in its place"),
        ("Good day.", {"finish": "length"}, "<Good day.>", "was cut off"),
        ("It is unreadable to it.", {}, "<It is unreadable to it.>", "cannot read"),
        ("This one is long enough to lose a part.", {"write": lambda _: "Ja."}, "Ja.", "so short"),
    ],
)
def test_nothing_is_dropped_silently(text, options, expected, warning):
    with pytest.warns(UserWarning, match=warning):
        assert translated(text, **options) == expected


def opus_mt_tokenizer(folder):
    """It has two SentencePiece models and one vocabulary, and no tokenizer.json."""
    pieces = ["</s>", "<unk>"]
    for side, lines in ("source", LINES), ("target", [line[::-1] for line in LINES]):
        with (path := folder / f"{side}.spm").open("wb") as file:
            sentencepiece.SentencePieceTrainer.train(
                sentence_iterator=iter(lines), model_writer=file, model_type="char", minloglevel=2
            )
        model = sentencepiece.SentencePieceProcessor(str(path))
        pieces += [model.id_to_piece(i) for i in range(3, len(model))]
    vocabulary = {piece: i for i, piece in enumerate(dict.fromkeys([*pieces, "<pad>"]))}
    (folder / "vocab.json").write_text(json.dumps(vocabulary))
    files = [str(folder / name) for name in ("source.spm", "target.spm", "vocab.json")]
    return hf.MarianTokenizer(*files)


def test_marian_writes_what_generate_writes(tmp_path, monkeypatch, capsysbinary):
    tokenizer = opus_mt_tokenizer(tmp_path)
    pad = tokenizer.pad_token_id
    tokens = {"eos_token_id": 0, "pad_token_id": pad, "decoder_start_token_id": pad}
    model = tiny.make("marian", vocab_size=pad + 1, max_position_embeddings=99, **tokens)
    targets = [line.split()[2][::-1] for line in LINES]
    pairs = tokenizer(LINES, text_target=targets, padding=True, return_tensors="pt")
    optimizer = torch.optim.Adam(model.parameters(), lr=0.02)
    for _ in range(60):  # a random model would end at once or never
        optimizer.zero_grad()
        model(**pairs).loss.backward()
        optimizer.step()
    model.final_logits_bias[0, pad] = 30
    model.generation_config = hf.GenerationConfig(
        **tokens, num_beams=6, max_length=50, bad_words_ids=[[pad]], renormalize_logits=True
    )
    tokenizer.save_pretrained(checkpoint := tiny.save(model))
    export(checkpoint, tmp_path / "out")
    assert not (tmp_path / "out/tokenizer.json").exists()

    written = [model.generate(**tokenizer(line, return_tensors="pt"))[0] for line in LINES]
    assert all(3 < len(each) < 50 for each in written)
    texts = tokenizer.batch_decode(written, skip_special_tokens=True)
    with sbs.TextModel(tmp_path / "out") as ours:
        assert [each[0].tokens for each in ours.map(LINES)] == [x[1:].tolist() for x in written]
        assert ours.generate(LINES[0], regex="[a-z]s", prefix="l").texts == ["ls"]
    (tmp_path / "text").write_text("\ufeff" + "\r\n  ".join(LINES), newline="")
    assert command(monkeypatch, "translate", tmp_path / "out", tmp_path / "text") is None
    assert capsysbinary.readouterr().out.decode() == "\r\n  ".join(texts)


def multilingual(kind, folder):
    letters = sorted({*"".join(CORPUS[:2]).replace(" ", "▁")})
    controls = ["<s>", "<pad>", "</s>", "<unk>"]
    vocabulary = {name: token for token, name in enumerate(controls + letters)}
    if kind == "nllb":
        return hf.NllbTokenizer(vocab=vocabulary, merges=[])
    if kind == "first mbart":
        return hf.MBartTokenizer(vocab=[(name, -1.0) for name in vocabulary])
    if kind == "mbart":
        return hf.MBart50Tokenizer(vocab=[(name, -1.0) for name in vocabulary])
    opus_mt_tokenizer(folder)
    (folder / "vocab.json").write_text(json.dumps(vocabulary))
    return hf.M2M100Tokenizer(str(folder / "vocab.json"), str(folder / "source.spm"))


@pytest.mark.filterwarnings("ignore:the translation of")
@pytest.mark.parametrize(
    ("kind", "family", "given", "source", "target"),
    [
        ("nllb", "m2m100", ("fra", "deu_Latn"), "fra_Latn", "deu_Latn"),
        ("mbart", "mbart", ("fr", "de"), "fr_XX", "de_DE"),
        ("first mbart", "mbart", ("fr", "de"), "fr_XX", "de_DE"),
        ("m2m100", "m2m100", ("fr", "de"), "fr", "__de__"),
    ],
)
def test_a_multilingual_model_gets_its_language_tokens(
    tmp_path, kind, family, given, source, target
):
    tokenizer = multilingual(kind, tmp_path)
    size = max((tokenizer.get_vocab() | getattr(tokenizer, "lang_token_to_id", {})).values()) + 1
    first = {"decoder_start_token_id": None, "bos_token_id": 0} if kind == "first mbart" else {}
    tokenizer.save_pretrained(folder := tiny.save(tiny.make(family, vocab_size=size, **first)))
    tokenizer.src_lang = source
    with sbs.TextModel(folder) as model:
        prepare, seen = model.engine.prepare, []
        model.engine.prepare = lambda inputs, length: seen.append(inputs) or prepare(inputs, length)
        model.translate(LINES[0], *given, max_tokens=2)
        for pair in ("xx", given[1]), (given[0], None):
            with pytest.raises(ValueError, match="must be one of"):
                model.translate("a", *pair)
    start = [2, tokenizer.convert_tokens_to_ids(target)][bool(first) :]
    assert seen == [{"input_ids": tokenizer.encode(LINES[0]), "decoder_input_ids": start}]


def test_a_model_without_languages_says_so():
    with pytest.raises(ValueError, match="names no languages"):
        text_model().translate("a", "en", "de")


def command(monkeypatch, *arguments):
    """Return its error."""
    monkeypatch.setattr(sys, "argv", ["sbs-fast", *map(str, arguments)])
    try:
        return main()
    except SystemExit as error:
        return error.code


@pytest.mark.parametrize("encoding", ["utf-16", "utf-16-le", "cp1252"])
def test_a_file_in_another_encoding_is_refused(tmp_path, monkeypatch, encoding):
    (tmp_path / "text").write_text("Cafe" if encoding == "utf-16-le" else "Café", encoding=encoding)
    assert "is not UTF-8" in command(monkeypatch, "translate", "model", tmp_path / "text")


@pytest.mark.parametrize("is_raw", [False, True])
def test_the_command_generates(is_raw):
    options = ["-n", "3", "--seed", "1", "--regex", "[a-z]{5}", *["--raw"] * is_raw]
    arguments = [sys.executable, "-m", "sbs_fast", "generate", checkpoint("llama", "bytes")[0]]
    lines = subprocess.check_output([*arguments, "the dog", *options], text=True).splitlines()
    prompt = "the dog" if is_raw else [{"role": "user", "content": "the dog"}]
    expected = text_model().generate(prompt, n=3, seed=1, regex="[a-z]{5}").texts
    assert lines == [f"{number}. {text}" for number, text in enumerate(expected, 1)]
