"""A checkpoint in opus-mt's layout, through the export and the example, beside `generate`."""

import json
import subprocess
import sys

import pytest

pytest.importorskip("sentencepiece")
pytest.importorskip("torch")

import sentencepiece
import torch
import transformers as hf
from support import ROOT, tiny

from sbs_fast.export import export

LINES = ["the old house is small", "a small dog is at the door", "the sea is not so old"]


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


@pytest.mark.filterwarnings("ignore:Recommended")
def test_the_example_writes_what_generate_writes(tmp_path):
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
    (tmp_path / "text").write_text("\n".join(LINES))
    command = [sys.executable, ROOT / "examples/translate_file.py", "out", "text"]
    found = subprocess.check_output(command, cwd=tmp_path, encoding="utf-8")
    assert found.splitlines() == tokenizer.batch_decode(written, skip_special_tokens=True)
