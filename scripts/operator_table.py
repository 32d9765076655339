"""Rewrites the tables in docs/operators.md from the front ends' registries."""

from itertools import groupby
from pathlib import Path

from gpuc.frontend import onnx, tflite

PAGE = Path(__file__).parents[1] / "docs" / "operators.md"
MARK = "<!-- `make operators` writes all below from the registries. -->\n"


def table(title: str, names: list[str]) -> str:
    def group(name: str) -> str:
        return name.rpartition(".")[0] or name[0].upper()

    rows = [
        f"| {key} | {', '.join(name.rpartition('.')[2] for name in members)} |\n"
        for key, members in groupby(sorted(names, key=group), group)
    ]
    return f"\n## {title} ({len(names)})\n\n| | Operators |\n|---|---|\n{''.join(rows)}"


def page() -> str:
    tables = table("TFLite operators", tflite.supported_operators()) + table(
        "ONNX operators", onnx.supported_operators()
    )
    return PAGE.read_text().partition(MARK)[0] + MARK + tables


if __name__ == "__main__":
    PAGE.write_text(page())
