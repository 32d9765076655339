"""An artifact as one web page, with no script and nothing to fetch."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from importlib.resources import files

from pygments import highlight
from pygments.formatters import HtmlFormatter
from pygments.lexers.graphics import GLShaderLexer

from gpuc.artifact import CompiledModel
from gpuc.cli.descriptions import describe_model, describe_program, describe_requirements, describe_signature, kinds_of
from gpuc.cli.page.graph import draw_graph
from gpuc.cli.page.markup import Markup, tag
from gpuc.cli.page.memory import draw_memory
from gpuc.cli.terminal import printable_lines

_POLICY = "default-src 'none'; style-src 'unsafe-inline'"


def render_page(model: CompiledModel, title: str) -> str:
    overview = tag(
        "main",
        tag("h1", title),
        _table(describe_signature(model)),
        tag("div", _table(describe_model(model)), _table(describe_requirements(model), "Requires"), class_="facts"),
        tag("h2", "Memory plan"),
        tag("p", "Each box is a tensor in the arena, from the program that writes it to the last that reads it."),
        draw_memory(model),
        tag("h2", "Fused graph"),
        tag("p", "One box a dispatch, in order. The bars are its FLOPs and bytes. Pick one to see its shader."),
        draw_graph(model),
    )
    head = tag(
        "head",
        Markup('<meta charset="utf-8"><meta name="viewport" content="width=device-width, initial-scale=1">'),
        Markup(f'<meta http-equiv="Content-Security-Policy" content="{_POLICY}">'),
        tag("title", f"{title} - gpuc"),
        tag("style", _style(model)),
    )
    return "<!doctype html>\n" + tag("html", head, tag("body", overview, _shaders(model)), lang="en") + "\n"


def _shaders(model: CompiledModel) -> Markup:
    """Each shader once, under the programs that use it. The style shows the one that the address names."""
    users = defaultdict(list)
    for index, program in enumerate(model.programs):
        users[program.shader_index, program.workgroup_size].append(index)
    sections, lexer, formatter = [], GLShaderLexer(), HtmlFormatter(cssclass="code")
    for indices in users.values():
        source = printable_lines(model.shader_source(model.programs[indices[0]]))
        code = Markup(highlight(source, lexer, formatter).replace('<span class="w"> </span>', " "))  # A third of it.
        sections.append(tag("section", *(_program(model, index) for index in indices), code))
    return tag("aside", *sections)


def _program(model: CompiledModel, index: int) -> Markup:
    program = model.programs[index]
    heading = tag("h2", f"Program {index}: {kinds_of(program.info.source_ops)}")
    return tag("article", heading, _table(describe_program(program)), id=f"p{index}")


def _table(rows: Iterable[Sequence[str]], caption: str = "") -> Markup:
    body = (tag("tr", tag("th", name), *(tag("td", cell) for cell in cells)) for name, *cells in rows)
    return tag("table", *([tag("caption", caption)] if caption else []), *body)


def _style(model: CompiledModel) -> Markup:
    light, dark = (HtmlFormatter(style=name).get_style_defs(".code") for name in ("default", "github-dark"))
    picked = ",".join(f"body:has(#p{index}:target) .p{index}" for index in range(len(model.programs)))
    own = files(__name__).joinpath("page.css").read_text()
    schemes = f"@media (prefers-color-scheme: light) {{{light}}} @media (prefers-color-scheme: dark) {{{dark}}}"
    return Markup(f"{schemes}\n{own}\n{picked or 'none'} {{ --box: var(--picked); --edge: var(--accent) }}")
