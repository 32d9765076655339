import json
from html.parser import HTMLParser
from pathlib import Path

import pytest

from gpuc import compile, load
from gpuc.artifact import ProgramInfo
from gpuc.cli.page.graph import edges_of, nodes_of
from tests.frontend.onnx.models import Model
from tests.harness import noise
from tests.runtime.handmade import model, shader, tensor


def words(text):
    return [" ".join(line.split()) for line in text.splitlines()]


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.text = [], ""
        self.feed(Path(path).read_text())

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))

    def handle_data(self, data):
        self.text += data


def test_one_program_with_its_shader(gpuc):
    gpuc("compile colours.tflite")
    artifact, shown = load("colours.gpuc"), gpuc("inspect colours.gpuc --shader 0").stdout
    assert shown.endswith(artifact.shader_source(artifact.programs[0])) and "CONV_2D positive" in shown
    assert "Labels 3 class names" in words(gpuc("inspect colours.gpuc").stdout)


def test_a_source_model(gpuc):
    lines = words(gpuc("inspect colours.onnx").stdout)
    assert {"input image float32 [batch, 3, 8, 12] compiled as [1, 3, 8, 12]", "Conv 1 yes"} <= set(lines)
    assert lines[-1].startswith("Compiles yes")
    assert "--dim length=N" in words(gpuc("inspect embedding.onnx").stdout)[-1]
    report = json.loads(gpuc("inspect embedding.onnx --dim length=3 --json").stdout)
    assert report["compiles"] and report["inputs"][0] == {"name": "tokens", "shape": [1, "length"], "dtype": "int64"}


@pytest.mark.parametrize(("operator", "row"), [("Frob", "Frob 2 NO"), ("Transpose", "Transpose 2 yes")])
def test_a_source_model_that_does_not_compile(gpuc, operator, row):
    m = Model()
    Path("m.onnx").write_bytes(m.bytes(m.node(operator, m.node(operator, m.input(noise(2)), perm=[5]))))
    shown = gpuc("inspect m.onnx").stdout
    assert row in words(shown) and "not as it is" in shown
    report = json.loads(gpuc("inspect m.onnx --json").stdout)
    assert not report["compiles"] and operator in report["refusal"]


def test_the_page_has_everything_and_fetches_nothing(gpuc):
    gpuc("compile colours.onnx")
    gpuc("inspect colours.gpuc --html page.html")
    artifact, page = load("colours.gpuc"), Page("page.html")
    assert all(artifact.shader_source(program) in page.text for program in artifact.programs)
    classes = [attributes.get("class", "").split()[:1] for _, attributes in page.tags]
    assert classes.count(["tensor"]) == len(artifact.manifest.allocations) > 0
    assert classes.count(["node"]) == len(artifact.programs)
    links = {attributes[key] for _, attributes in page.tags for key in ("href", "src") if key in attributes}
    assert links <= {f"#{attributes['id']}" for _, attributes in page.tags if "id" in attributes}


def test_text_from_a_model_stays_text_on_the_page(gpuc):
    name = '"></title></style><script>alert(1)</script>'
    program = shader(f"y[i] = 1.0; // {name}"), {"info": ProgramInfo(source_ops=(name, f"Op {name}"))}
    model(program, inputs=(), outputs=(tensor(name),)).save("<b>.gpuc")
    gpuc("inspect <b>.gpuc --html page.html")
    page = Page("page.html")
    assert not {"script", "b"} & {tag for tag, _ in page.tags} and page.text.count(name) >= 4


def test_the_graph_follows_the_data_and_not_reused_memory():
    m = Model()
    x = m.input(noise(64, 512))
    layers = [x := m.Relu(m.MatMul(x, noise(512, 512, seed=n))) for n in range(6)]
    artifact = compile(m.bytes(m.Add(m.MatMul(x, noise(512, 512, seed=9)), layers[1])))
    assert len({allocation.offset for allocation in artifact.manifest.allocations}) < 6 == len(artifact.programs) - 1
    # The input is node 0, and the output node 8.
    assert edges_of(artifact, nodes_of(artifact)) == {n: [n + 1] for n in range(8)} | {2: [3, 7]}
