"""The examples in the README and the docs run, and print what they show."""

import re
import shlex
from pathlib import Path

import pytest

import pgmlang

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def blocks(page, language):
    return re.findall(rf"(?ms)^```{language}\n(.*?)^```", page.read_text())


@pytest.mark.parametrize("source", [block for page in PAGES for block in blocks(page, "pgm")])
def test_models(source):
    model, inputs = pgmlang.compile(source), {"height": [0.5, 4.2]} if "height" in source else None
    if "input word[T] : text" in source:
        inputs = {"word": ["Ada", "writes"]}
        model = model.fit([{**inputs, "tag": ["B-PER", "O"]}])
    beliefs = model.infer(inputs)
    assert all(marginal.sum(axis=-1) == pytest.approx(1) for marginal in beliefs.values())


@pytest.mark.parametrize("page", [page for page in PAGES if blocks(page, "python")], ids=lambda page: page.name)
def test_python(page):
    exec("\n".join(blocks(page, "python")), {})


def test_commands(cli):
    (block,) = blocks(ROOT / "docs" / "command-line.md", "sh")
    for line in block.splitlines():
        assert cli(*shlex.split(line)[1:])[0] == 0, line


def test_the_readmes_first_answer(cli):
    Path("sprinkler.pgm").write_text(blocks(PAGES[0], "pgm")[0])
    command, _, shown = blocks(PAGES[0], "console")[0].partition("\n")
    assert cli(*shlex.split(command)[2:])[1] == shown


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links(page):
    targets = re.findall(r"\]\(([^)#:]+)(?:#[^)]*)?\)", page.read_text())
    assert [target for target in targets if not (page.parent / target).exists()] == []
