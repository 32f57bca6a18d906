"""The manual's code and the examples run, and the examples show what they claim."""

import re

import pytest
from support import ROOT, output_of

import sbs_fast as sbs

# tests/pretrained runs these.
ON_REAL_MODELS = [
    ROOT / f"docs/{name}.md"
    for name in ("transformers", "onnxruntime", "checkpoints", "serving", "text", "grammars")
]
PAGES = [ROOT / "README.md", *sorted(set(ROOT.glob("docs/*.md")) - set(ON_REAL_MODELS))]


def code_of(page):
    blocks = re.findall(r"^```python\n(.*?)^```", page.read_text(), re.S | re.M)
    return "\n".join(blocks[:1] if page.name == "README.md" else blocks)  # its second downloads


@pytest.mark.parametrize("page", list(filter(code_of, PAGES)), ids=lambda page: page.name)
def test_a_page_runs_from_top_to_bottom(page, tmp_path):
    code = code_of(page)
    for module in set(re.findall(r"^(?:import|from) (torch|numba|distributed)", code, re.M)):
        pytest.importorskip(module)
    script = tmp_path / "page.py"
    script.write_text(code)
    output_of(run_script(script), cwd=tmp_path, MPLBACKEND="agg")


@pytest.mark.parametrize("page", PAGES + ON_REAL_MODELS, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    links = re.findall(r"\]\((?!https:)([^)#]+)", page.read_text())
    assert [link for link in links if not (page.parent / link).exists()] == []


def test_the_reference_names_every_public_name():
    text = (ROOT / "docs/api.md").read_text()
    assert [name for name in [*sbs.__all__, *sbs.gumbel.__all__] if name not in text] == []


def run_script(path, *arguments):
    return f"""
        import runpy, sys
        sys.argv = [{str(path)!r}, *{arguments!r}]
        sys.path.insert(0, {str(path.parent)!r})
        runpy.run_path(sys.argv[0], run_name="__main__")
    """


def example(name, *arguments):
    """The lines after the heading."""
    script = run_script(ROOT / "examples" / name, *arguments)
    return output_of(script, MPLBACKEND="agg").splitlines()[1:]


def numbers(lines):
    return [list(map(float, re.findall(r"-?\d+\.?\d*", line))) for line in lines]


def test_words():
    assert len({line.split()[0] for line in example("words.py")}) == 12


def test_word_tree(tmp_path):
    example("word_tree.py", str(tmp_path / "tree.png"))
    assert (tmp_path / "tree.png").read_bytes().startswith(b"\x89PNG")


def test_tours():
    _, _, *diffuse, _, _, _, _, tuned = numbers(example("tours.py"))
    for gain, error, rows in *diffuse, tuned:
        assert gain > 3 * error and rows < 1.1


def test_policy_gradient(tmp_path):
    pytest.importorskip("torch")
    without, with_replacement = numbers(example("policy_gradient.py", str(tmp_path / "curve.png")))
    assert without[1] < with_replacement[1] < with_replacement[0] / 1.5
    assert (tmp_path / "curve.png").read_bytes().startswith(b"\x89PNG")


def test_entropy():
    for _, _, monte_carlo, _, normalized, unordered in numbers(example("entropy.py")[2:]):
        assert max(normalized, unordered) < monte_carlo


def test_catalogue():
    (without,), (repeating,), (no_trie,), _, (filtered,), (view,) = numbers(example("catalogue.py"))
    assert without == 100 > repeating > no_trie
    assert view == 100 > filtered
