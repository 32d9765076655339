import re
from pathlib import Path

from gpuc.cli import main

ROOT = Path(__file__).parents[2]


def test_the_python_examples_run(tmp_path, monkeypatch, capsys):
    (tmp_path / "fixtures").symlink_to(ROOT / "fixtures")
    monkeypatch.chdir(tmp_path)
    pages = "".join(
        (ROOT / "docs" / name).read_text() for name in ("checks.md", "embedding.md", "litert.md", "python.md")
    )
    for example in re.findall(r"```python\n(.*?)```", pages, re.DOTALL):
        exec(example, {})
    assert capsys.readouterr().out.endswith(" 1\n[0. 3. 6. 9.]\n")


def test_every_option_is_documented():
    sections = dict(re.findall(r"\n## (\w+)\n(.*?)(?=\n## |\Z)", (ROOT / "docs/commands.md").read_text(), re.DOTALL))
    for name, command in main.commands.items():
        options = [option.opts[0] for option in command.params if option.opts[0].startswith("-")]
        assert [option for option in options if f"`{option}" not in sections[name]] == []
