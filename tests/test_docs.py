"""The docs' examples run, their links lead somewhere, and their tables are current."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import gpuc
from fixtures.download import fetch
from gpuc.cli import main
from scripts import operator_table
from tests.frontend.onnx.models import Model
from tests.harness import noise

ROOT = Path(__file__).parents[1]
PAGES = {path.name: path for path in [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted(ROOT.glob("docs/*.md"))]}


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", PAGES[page].read_text(), re.DOTALL)


def commands(page):
    """CI itself runs those of pip, apt-get and make."""
    lines = [line for block in blocks(page, "sh") for line in block.splitlines()]
    lines += [
        " ".join(step.split()) for job in blocks(page, "yaml") for step in re.findall(r">\n(.*?)\n +- ", job, re.DOTALL)
    ]
    return [line for line in lines if line.startswith("gpuc ")]


@pytest.fixture
def folder(tmp_path, monkeypatch):
    """Has each file that the examples name."""
    monkeypatch.chdir(tmp_path)
    os.symlink(ROOT / "fixtures", "fixtures")
    for extension in "onnx", "tflite":
        shutil.copy(f"fixtures/colours.{extension}", f"model.{extension}")
    os.symlink(fetch("selfie_segmentation.tflite"), "selfie.tflite")
    Path("labels.txt").write_text("red\ngreen\nblue\n")
    os.mkdir("frames")
    for name in "photo.jpg", "frames/0.jpg", "frames/1.jpg":
        Image.open(fetch("astronaut.png")).save(name)
    m = Model()
    tokens = m.input(np.ones((1, 128), np.int64), [1, "sequence_length"], "input_ids")
    Path("bert.onnx").write_bytes(m.bytes(m.Gather(noise(9, 4), tokens)))
    np.savez("tokens.npz", **m.feeds)


@pytest.mark.parametrize("page", [page for page in PAGES if commands(page)])
def test_the_commands_run(folder, page):
    if page in ("checks.md", "targets.md"):
        os.mkdir("models")
        shutil.copy("model.tflite", "models/face.tflite")
        for name in "model.gpuc", "old.gpuc", "models/face.gpuc":
            gpuc.compile("model.tflite").save(name)
    script = "\n".join([f'gpuc() {{ "{sys.executable}" -m gpuc "$@"; }}', *commands(page)])
    done = subprocess.run(["sh", "-ex", "-c", script], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


@pytest.mark.parametrize("page", [page for page in PAGES if blocks(page, "python") and page != "architecture.md"])
def test_the_python_runs(folder, capsys, page):
    for example in blocks(page, "python"):
        exec(example, {})
    assert page != "python.md" or capsys.readouterr().out.endswith(" 1\n[0. 3. 6. 9.]\n")


def test_adding_an_operator_works_as_told(monkeypatch):
    from gpuc.frontend.onnx import operands, registry
    from gpuc.frontend.onnx.operators import reductions
    from gpuc.frontend.tflite import operators
    from gpuc.frontend.tflite.operators import indexing
    from tests.frontend.onnx import test_operators
    from tests.frontend.tflite import test_movement

    cdist, test_cdist, lookup, test_lookup = blocks("architecture.md", "python")
    onnx_row, tflite_row = blocks("architecture.md", "text")

    def added(code, module, **imports):
        exec(code, names := vars(module) | imports)
        return names

    monkeypatch.setattr(reductions, "cdist", added(cdist, reductions, choose=operands.choose)["cdist"], raising=False)
    rows = [(onnx_row, vars(registry), registry.OPERATORS), (tflite_row, added(lookup, indexing), operators.OPERATORS)]
    for row, names, table in rows:
        ((name, operator),) = eval(f"{{{row}}}", names).items()
        assert name not in table
        monkeypatch.setitem(table, name, operator)
    added(test_cdist, test_operators)["test_cdist"]("euclidean")
    added(test_lookup, test_movement)["test_hashtable_lookup"]()


@pytest.mark.parametrize("page", PAGES)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", PAGES[page].read_text()):
        target = PAGES[page].parent / (path or page)
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", text).lower().replace(" ", "-") for text in headings]


def test_every_option_is_documented():
    sections = dict(re.findall(r"\n## (\w+)\n(.*?)(?=\n## |\Z)", PAGES["commands.md"].read_text(), re.DOTALL))
    for name, command in main.commands.items():
        options = [option.opts[0] for option in command.params if option.opts[0].startswith("-")]
        assert [option for option in options if f"`{option}" not in sections[name]] == []


def test_the_operator_tables_are_current():
    assert operator_table.PAGE.read_text() == operator_table.page(), "Run `make operators`"
