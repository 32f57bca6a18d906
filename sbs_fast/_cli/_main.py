"""Parses the command's arguments, and runs it."""

import argparse
import sys


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m sbs_fast")
    command = parser.add_subparsers(required=True, metavar="export").add_parser(
        "export",
        help="export a transformers checkpoint for fast decoding",
        description="Export a transformers checkpoint for sbs_fast.models.load.",
    )
    command.add_argument("name", metavar="NAME_OR_FOLDER", help="the checkpoint")
    command.add_argument("out", metavar="OUT", help="the folder to make")
    command.add_argument("--int8", action="store_true", help="quantise the weights, for speed")
    arguments = parser.parse_args()
    try:
        from ..export import export

        report = export(arguments.name, arguments.out, int8=arguments.int8, progress=True)
    except (ImportError, OSError, ValueError) as error:
        sys.exit(f"error: {error}")
    print(f"Wrote {arguments.out}. Its mean KL from transformers in float32 is {report.kl:.2g}.")
    if report.search_settings:
        settings = [f"{key}={value!r}" for key, value in report.search_settings.items()]
        print(f"It gives raw logits, without the generation config's {', '.join(settings)}.")
        print("docs/serving.md says how to give these to a search.")
