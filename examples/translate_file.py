"""Translate a text file line by line, with progress. It needs tokenizers and tqdm, and no torch.

python -m sbs_fast export google-t5/t5-small t5-int8 --int8
python examples/translate_file.py t5-int8 english.txt > german.txt
"""

import argparse
import sys
from pathlib import Path

from tokenizers import Tokenizer
from tqdm import tqdm

import sbs_fast as sbs
from sbs_fast.adapters import onnxruntime as ort


def main() -> None:
    parser = argparse.ArgumentParser(description="Translate a text file line by line.")
    parser.add_argument("model", type=Path, help="an exported folder")
    parser.add_argument("file", type=Path, help="UTF-8 text, with a sentence on each line")
    parser.add_argument("--task", default="translate English to German: ", help="T5's prefix")
    arguments = parser.parse_args()
    try:
        with arguments.file.open(encoding="utf-8-sig") as file:
            lines = [line.strip() for line in file]
    except (OSError, UnicodeDecodeError) as error:
        sys.exit(f"cannot read {arguments.file} as UTF-8 text: {error}")
    sys.stdout.reconfigure(encoding="utf-8")
    model = ort.load(arguments.model)
    tokenizer = Tokenizer.from_file(str(arguments.model / "tokenizer.json"))

    def request(line: str) -> tuple[list[int], sbs.BeamSearch]:
        source = tokenizer.encode(arguments.task + line).ids
        limit = sbs.length_limit(len(source), ratio=2, extra=10) if line else 0
        return source, sbs.BeamSearch(4, max_length=limit, eos=model.eos)

    with sbs.Batcher(model) as batcher:
        results = batcher.map(map(request, lines), return_exceptions=True)
        for number, (line, result) in enumerate(
            zip(tqdm(lines, unit="line"), results, strict=True), 1
        ):
            if isinstance(result, Exception):
                tqdm.write(f"line {number} is left empty: {result}", sys.stderr)
                print()
                continue
            if line and not result.finished[0]:
                tqdm.write(f"line {number} was cut off at its limit", sys.stderr)
            print(tokenizer.decode(result.sequences[0].tolist()))


if __name__ == "__main__":
    main()
