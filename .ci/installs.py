"""Follow each of the manual's `pip install` lines, in an environment that has nothing else.

    python .ci/installs.py WHEEL

The wheel takes the place of ".". After a line in a shell block, the block's other commands run in
its environment. Then the page's next Python code runs there, or else its first. For a page without
code, the README's first code runs. Every environment must also import what its extras are for.
"""

import os
import re
import shlex
import subprocess
import sys
import tempfile
import time
import tomllib
import venv
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).resolve().parents[1]
EXTRAS = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["optional-dependencies"]
# Pinned, since a range would take a newer release built for CUDA.
TORCH = "torch==2.13.0"
MODULES = {
    "export": "sbs_fast.export",
    "plot": "sbs_fast.plot",
    "progress": "tqdm",
    "text": "sbs_fast.text",
    "tokenizers": "tokenizers",
}
PROJECT = re.compile(r"\.(?:\[(.*)\])?")

Line = tuple[str, ...]  # the arguments of pip install


class Recipe(NamedTuple):
    """Shell commands, each after the line that it needs, and the code for the project's lines."""

    page: str
    lines: list[Line]
    commands: list[tuple[Line, str]]
    code: str


def arguments_of(command: str) -> Line | None:
    _, found, arguments = command.partition("pip install ")
    return tuple(shlex.split(arguments, comments=True)) if found else None


def is_ours(line: Line | None) -> bool:
    return any(map(PROJECT.fullmatch, line or ()))


def extras_of(line: Line) -> list[str]:
    named = [found[1] for found in map(PROJECT.fullmatch, line) if found and found[1]]
    return [extra.strip() for extras in named for extra in extras.split(",")]


def brings_torch(requirement: str) -> bool:
    if found := re.fullmatch(r"(?:\.|sbs_fast)\[(.*)\]", requirement):
        listed = [each for extra in found[1].split(",") for each in EXTRAS.get(extra.strip(), ())]
        return any(map(brings_torch, listed))
    return bool(re.match(r"(torch|xgrammar)\b", requirement))


def first_code(text: str) -> str | None:
    found = re.search(r"```python\n(.*?)```", text, re.DOTALL)
    return found[1] if found else None


def recipes(page: Path) -> Iterator[Recipe]:
    text = page.read_text()
    for found in re.finditer(r"```(\w*)\n(.*?)```|`([^`]+)`|^    ([^\n]+)", text, re.S | re.M):
        language, block, span, indented = found.groups()
        script = block or indented or " ".join(span.split())
        lines, commands = [], []
        for command in script.replace("\\\n", " ").splitlines():
            if (line := arguments_of(command)) is not None:
                lines.append(line)
            elif lines and language == "sh":
                commands.append((lines[-1], command))
        if any(map(is_ours, lines)):
            sources = text[found.end() :], text, (ROOT / "README.md").read_text()
            code = next(filter(None, map(first_code, sources)))
            yield Recipe(str(page.relative_to(ROOT)), lines, commands, code)


def run(what: str, command: list[str | Path], **options: object) -> None:
    started = time.monotonic()
    done = subprocess.run(
        command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, **options
    )
    if done.returncode:
        sys.exit(f"{done.stdout[-4000:]}\nFAILED: {what}")
    print(f"{time.monotonic() - started:4.0f} s  {what}", flush=True)


class Environment:
    def __init__(self, parent: Path) -> None:
        self.folder = Path(tempfile.mkdtemp(dir=parent))
        venv.create(self.folder, symlinks=True)
        [self.packages] = self.folder.glob("lib/python*/site-packages")

    def install(self, line: Line, wheel: Path) -> None:
        pip = [sys.executable, "-m", "pip", "--python", self.folder / "bin/python", "install"]
        arguments = [f"{wheel}{each[1:]}" if PROJECT.fullmatch(each) else each for each in line]
        run(f"pip install {shlex.join(line)}", [*pip, "--no-compile", *arguments], cwd=self.folder)

    def run(self, what: str, script: str, folder: str) -> None:
        variables = os.environ | {"PATH": f"{self.folder / 'bin'}:{os.environ['PATH']}"}
        run(what, ["sh", "-ec", script], cwd=folder, env=variables)


def follow(recipe: Recipe, environments: dict[Line, Environment], scratch: Path) -> None:
    folder = tempfile.mkdtemp(dir=scratch)
    for line, command in recipe.commands:
        environments[line].run(f"{recipe.page}: {command[:60]}", command, folder)
    for line in filter(is_ours, recipe.lines):
        modules = [MODULES.get(extra, f"sbs_fast.adapters.{extra}") for extra in extras_of(line)]
        imports = "".join(f"\nimport {module}" for module in modules)
        Path(folder, "first_code.py").write_text(recipe.code + imports)
        what = f"{recipe.page}: its code, after pip install {shlex.join(line)}"
        environments[line].run(what, "python first_code.py", folder)


def main() -> None:
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    wheel = Path(sys.argv[1]).resolve(strict=True)
    pages = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
    found = [recipe for page in pages for recipe in recipes(page)]
    if not found:
        sys.exit("the manual has no pip install line")
    os.environ.pop("PYTHONPATH", None)
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # so that torch is compiled only once
    # The first is for other projects' commands, and the second for two programs at a time.
    os.environ.update(ORT_DISABLE_TELEMETRY="1", OMP_NUM_THREADS="1")

    with tempfile.TemporaryDirectory() as name, ThreadPoolExecutor(2) as pool:
        scratch = Path(name)
        lines = dict.fromkeys(line for recipe in found for line in recipe.lines)
        environments = {line: Environment(scratch) for line in lines}
        # torch is installed once, and only the lines that would bring it can see it.
        torch = Environment(scratch)
        has_torch = pool.submit(torch.install, (TORCH,), wheel)

        def install(line: Line) -> None:
            if any(map(brings_torch, line)):
                has_torch.result()
                (environments[line].packages / "torch.pth").write_text(str(torch.packages))
            environments[line].install(line, wheel)

        list(pool.map(install, sorted(lines, key=lambda line: any(map(brings_torch, line)))))
        longest_first = sorted(found, key=lambda recipe: -len(recipe.commands))
        list(pool.map(lambda recipe: follow(recipe, environments, scratch), longest_first))


if __name__ == "__main__":
    main()
