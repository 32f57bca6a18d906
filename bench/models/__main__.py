"""Time exported models beside their peers in one run, and print the ratios."""

import argparse
from pathlib import Path

import torch
import transformers

import sbs_fast as sbs

from . import accuracy, conditions, language, text, translation
from .checkpoints import Setup

GROUPS = {
    "short": language.short,
    "long": language.long,
    "larger": language.larger,
    "billion": language.billion,
    "mixed": language.mixed,
    "shared": language.shared,
    "text": text.overhead,
    "score": text.score,
    "t5": translation.t5,
    "whisper": translation.whisper,
    "audio": translation.whisper_from_audio,
    "threads": conditions.threads,
    "float": conditions.without_int8,
    "start": conditions.start,
    "export": conditions.exporting,
    "kl": accuracy.divergence,
}


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.models", description=__doc__)
    parser.add_argument("groups", nargs="*", help=f"any of {', '.join(GROUPS)}; all by default")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--exports", type=Path, default=Path("build/serving"))
    arguments = parser.parse_args()
    if unknown := set(arguments.groups) - set(GROUPS):
        parser.error(f"unknown groups: {', '.join(sorted(unknown))}")

    transformers.logging.disable_progress_bar()
    torch.set_num_threads(arguments.threads)  # for Whisper's features
    setup = Setup(arguments.exports, arguments.threads, arguments.rounds)
    print(f"{arguments.threads} thread(s), {sbs.instruction_set()}")
    for name in arguments.groups or GROUPS:
        print(name)
        GROUPS[name](setup)


if __name__ == "__main__":
    main()
