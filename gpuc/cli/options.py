"""Options that several commands share, and the syntax of their values."""

import math
import re
from collections.abc import Callable, Sequence
from functools import reduce
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

if TYPE_CHECKING:
    from gpuc.artifact import Tensor

# A missing or unreadable file is refused input, with status 1. Click's own checks would call it wrong usage.
PATH = click.Path(readable=False, path_type=Path)


class _Numbers(click.ParamType):
    name = "numbers"

    def convert(self, value: str, param: click.Parameter | None, ctx: click.Context | None) -> tuple[float, ...]:
        try:
            numbers = tuple(map(float, value.split(",")))
        except ValueError:
            self.fail(f"{value!r} is not numbers with commas between them", param, ctx)
        if not all(map(math.isfinite, numbers)):
            self.fail(f"{value!r} is not finite", param, ctx)
        return numbers


class _Span(_Numbers):
    def convert(self, value: str, param: click.Parameter | None, ctx: click.Context | None) -> tuple[float, ...]:
        if len(numbers := super().convert(value, param, ctx)) != 2 or numbers[0] == numbers[1]:
            self.fail("it takes two numbers that differ, such as -1,1", param, ctx)
        return numbers


NUMBERS, SPAN = _Numbers(), _Span()


class _ByteCount(click.ParamType):
    name = "size"

    def convert(self, value: str, param: click.Parameter | None, ctx: click.Context | None) -> int:
        if not (match := re.fullmatch(r"(\d{1,15}(?:\.\d+)?) ?(?:([kmg])(i?))?b?", value, re.IGNORECASE)):
            self.fail(f"{value!r} is not a number of bytes such as 500000, 2.5MB or 64MiB", param, ctx)
        return round(float(match[1]) * (1024 if match[3] else 1000) ** " kmg".index((match[2] or " ").lower()))


BYTE_COUNT = _ByteCount()


def split_name(word: str, tensors: Sequence["Tensor"]) -> tuple["Tensor | None", str]:
    """Reads `[NAME=]PATH`, where both a name and a path may hold `=`."""
    for tensor in sorted(tensors, key=lambda tensor: -len(tensor.name)):
        if word.startswith(f"{tensor.name}="):
            return tensor, word.removeprefix(f"{tensor.name}=")
    return None, word


def _assignments(pattern: str, parse: Callable[[str], object]) -> Callable[..., dict[str, Any]]:
    """Turns a repeated NAME=VALUE into a dict. The name may itself hold `=`."""

    def callback(context: click.Context, option: click.Option, texts: tuple[str, ...]) -> dict[str, Any]:
        values = {}
        for text in texts:
            if not (match := re.fullmatch(f"(.+)=({pattern})", text)):
                raise click.BadParameter(f"{text!r} is not of the form {option.metavar}")
            values[match[1]] = parse(match[2])
        return values

    return callback


shape_option = click.option(
    "--shape",
    "shapes",
    multiple=True,
    metavar="NAME=1,3,224,224",
    callback=_assignments(r"\d+(?:, ?\d+)*|", lambda text: tuple(map(int, re.findall(r"\d+", text)))),
    help="Set the shape of an input. Repeat it for each.",
)
dim_option = click.option(
    "--dim",
    "dims",
    multiple=True,
    metavar="NAME=N",
    callback=_assignments(r"\d+", int),
    help="Set a named dimension wherever it occurs. Repeat it for each.",
)
device_option = click.option(
    "--device",
    metavar="DEVICE",
    help="`software`, an index from `gpuc devices`, or part of a renderer's name. [default: GPUC_DEVICE, or the first]",
)
signature_option = click.option("--signature", metavar="NAME", help="Which signature of a .tflite model to compile.")
json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")
precision_option = click.option(
    "--precision", type=click.Choice(["fp32", "fp16"]), help="How to store weights and activations. [default: fp32]"
)


def _together(*options: Callable[[Any], Any]) -> Callable[[Any], Any]:
    return lambda command: reduce(lambda decorated, option: option(decorated), reversed(options), command)


source_options = _together(precision_option, shape_option, dim_option)
input_options = _together(
    click.option(
        "-i",
        "--input",
        "inputs",
        multiple=True,
        metavar="[NAME=]PATH",
        help="An image, a .npy or .npz file, or a folder or pattern of them. Unnamed ones fill the inputs in order.",
    ),
    click.option("--range", "pixel_range", type=SPAN, metavar="LO,HI", help="Scale an image's pixels to this range."),
    click.option("--mean", type=NUMBERS, metavar="R,G,B", help="Subtract this from pixels of 0 to 1, or of --range."),
    click.option("--std", type=NUMBERS, metavar="R,G,B", help="Then divide them by this."),
)
