"""Translate a text file, keeping its lines.

The model is T5, or one of Marian's layout, such as opus-mt. It needs `pip install ".[export]"` for
the tokenizer, and no torch.

    python -m sbs_fast export google-t5/t5-small t5-int8 --int8
    python examples/translate_file.py t5-int8 english.txt > german.txt
"""

import argparse
import math
import re
import sys
from itertools import chain, islice
from pathlib import Path

from tqdm import tqdm
from transformers import AutoTokenizer

import sbs_fast as sbs
from sbs_fast import models

# A model that was trained on single sentences drops most of a paragraph.
BETWEEN_SENTENCES = re.compile(
    r"""(?<=[.!?])(?<!\b[A-Z]\.)(?<!\b[MDS][rst]\.)(?<!Mrs\.)\s+(?=[A-Z"])"""  # not "Mr. J. Lee"
    r"|(?<=[a-z]{4}[.!?])\s+(?=\d)"  # not "Sept. 5"
)


def main() -> None:
    parser = argparse.ArgumentParser(description="Translate a text file, keeping its lines.")
    parser.add_argument("model", help="an exported folder, or a checkpoint")
    parser.add_argument("file", type=Path, help="English text in UTF-8")
    parser.add_argument("--task", default="translate English to German: ", help="T5's prefix")
    arguments = parser.parse_args()
    try:
        with arguments.file.open(encoding="utf-8-sig") as file:
            lines = [list(filter(None, BETWEEN_SENTENCES.split(line.strip()))) for line in file]
    except (OSError, UnicodeDecodeError) as error:
        sys.exit(f"cannot read {arguments.file} as UTF-8 text: {error}")
    sys.stdout.reconfigure(encoding="utf-8")
    model = models.load(arguments.model)
    tokenizer = AutoTokenizer.from_pretrained(arguments.model)
    task = arguments.task if model.manifest.architecture == "t5" else ""
    config = model.generation_config or {}
    # Marian bans its padding, which is also its start token and can be the likeliest of all.
    bans = {token: -math.inf for [token] in config.get("bad_words_ids", [])}
    options = {"eos": model.eos, "penalties": sbs.Penalties(bias=bans) if bans else None}

    def request(sentence: str) -> tuple[list[int], sbs.BeamSearch]:
        source = tokenizer.encode(task + sentence, verbose=False)
        limit = sbs.length_limit(len(source), ratio=2, extra=10)
        return source, sbs.BeamSearch(config.get("num_beams", 4), max_length=limit, **options)

    def translation(sentence: str, result: sbs.Hypotheses | Exception, number: int) -> str:
        def warn(doubt: str) -> None:
            tqdm.write(f"line {number}: {doubt}", sys.stderr)

        if isinstance(result, Exception):
            warn(f"a sentence is left out: {result}")
            return ""
        text = tokenizer.decode(result.sequences[0], skip_special_tokens=True)
        if tokenizer.unk_token_id in tokenizer.encode(sentence, verbose=False):
            warn("the model cannot read some of its characters")
        if not result.finished[0]:
            warn("a translation was cut off at its limit")
        elif len(text) < len(sentence) / 2:
            warn("a translation is less than half as long as its source")
        return text

    with sbs.Batcher(model) as batcher:
        results = batcher.map(map(request, chain.from_iterable(lines)), return_exceptions=True)
        for number, sentences in enumerate(tqdm(lines, unit="line"), 1):
            pairs = zip(sentences, islice(results, len(sentences)), strict=True)
            print(*(translation(sentence, result, number) for sentence, result in pairs))


if __name__ == "__main__":
    main()
