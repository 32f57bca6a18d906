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
    command.add_argument(
        "--check", action="store_true", help="compare with transformers' model, which needs torch"
    )
    arguments = parser.parse_args()
    try:
        from ..export import export

        report = export(
            arguments.name, arguments.out, int8=arguments.int8, check=arguments.check, progress=True
        )
    except (ImportError, MemoryError, OSError, ValueError) as error:
        sys.exit(f"error: {error}")
    print(f"Wrote {arguments.out}.")
    if arguments.int8 or arguments.check:
        print(f"Its mean KL from the model in float32 is {report.kl:.2g}.")
    if report.search_settings:
        settings = [f"{key}={value!r}" for key, value in report.search_settings.items()]
        print(f"It gives raw logits, without the generation config's {', '.join(settings)}.")
        print("docs/serving.md says how to give these to a search.")
