"""Time exported models beside CTranslate2 and openvino-genai in one run, and print the ratios."""

import argparse
from functools import partial
from pathlib import Path

import transformers

import sbs_fast as sbs

from . import accuracy, language, translation
from .checkpoints import Setup

GROUPS = {
    "short": partial(language.fixed, new_tokens=16),
    "long": partial(language.fixed, new_tokens=256),
    "mixed": language.mixed,
    "shared": language.shared,
    "t5": translation.t5,
    "whisper": translation.whisper,
    "kl": accuracy.divergence,
}


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.models", description=__doc__)
    parser.add_argument("groups", nargs="*", help=f"any of {', '.join(GROUPS)}; all by default")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--exports", type=Path, default=Path("build/serving"))
    parser.add_argument("--openvino", type=Path, help="SmolLM2 as optimum-intel exports it")
    arguments = parser.parse_args()
    if unknown := set(arguments.groups) - set(GROUPS):
        parser.error(f"unknown groups: {', '.join(sorted(unknown))}")

    transformers.logging.disable_progress_bar()
    setup = Setup(arguments.exports, arguments.openvino, arguments.threads, arguments.rounds)
    print(f"{arguments.threads} thread(s), {sbs.instruction_set()}")
    for name in arguments.groups or GROUPS:
        print(name)
        GROUPS[name](setup)


if __name__ == "__main__":
    main()
