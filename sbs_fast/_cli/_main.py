"""Parses the command's arguments, and runs it."""

import argparse
import sys

from . import _export, _text


def main() -> None:
    parser = argparse.ArgumentParser(prog="sbs-fast")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    for name, summary, add_arguments, run in [
        ("export", "save a checkpoint as a folder", _export.add_arguments, _export.export),
        ("generate", "answer or continue a prompt", _text.add_generate_arguments, _text.generate),
        ("translate", "translate a text file", _text.add_translate_arguments, _text.translate),
    ]:
        command = commands.add_parser(name, help=summary, description=f"{summary.capitalize()}.")
        command.add_argument("model", metavar="MODEL", help="a name on the hub, or a folder")
        command.add_argument("--int8", action="store_true", help="quantise the weights, for speed")
        add_arguments(command)
        command.set_defaults(run=run)
    arguments = parser.parse_args()
    try:
        arguments.run(arguments)
    except (ImportError, MemoryError, OSError, ValueError) as error:
        sys.exit("\n".join([f"error: {error}", *getattr(error, "__notes__", [])]))
    except KeyboardInterrupt:
        sys.exit(130)
