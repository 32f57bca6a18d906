"""The command `export`."""

from argparse import ArgumentParser, Namespace


def add_arguments(command: ArgumentParser) -> None:
    command.add_argument("out", metavar="OUT", help="the folder to make")
    command.add_argument(
        "--check", action="store_true", help="compare with transformers' model, which needs torch"
    )


def export(given: Namespace) -> None:
    from ..export import export

    report = export(given.model, given.out, int8=given.int8, check=given.check, progress=True)
    print(f"Wrote {given.out}.")
    if given.int8 or given.check:
        print(f"Its mean KL from the model in float32 is {report.kl:.2g}.")
    if report.search_settings:
        settings = ", ".join(f"{key}={value!r}" for key, value in report.search_settings.items())
        print(f"TextModel applies its generation config's {settings}. model_step does not.")
