"""The outcome of `gpuc check`: as a table, as JSON, and as JUnit XML."""

import json
import sys
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from pathlib import Path
from xml.etree import ElementTree

from gpuc.artifact import atomic_write
from gpuc.checks import Check
from gpuc.cli.tables import print_table
from gpuc.cli.terminal import printable
from gpuc.units import count

Results = Mapping[Path, Sequence[Check]]


def print_checks(file: Path, checks: Sequence[Check]) -> None:
    failed = sum(not check.passed for check in checks)
    total = count(len(checks), "check")
    print(printable(f"{file}: {f'{failed} of {total} failed' if failed else f'all {total} passed'}"))
    rows = [("pass" if check.passed else "FAIL", check.name, check.detail.replace("\n", " ")) for check in checks]
    print_table(["", "", ""], rows)


def as_json(results: Results) -> str:
    files = [
        {"file": str(file), "passed": all(check.passed for check in checks), "checks": list(map(asdict, checks))}
        for file, checks in results.items()
    ]
    text = json.dumps({"passed": all(file["passed"] for file in files), "files": files})
    # JSON has no infinity, which is the error of a NaN or an overflow.
    return json.dumps(json.loads(text, parse_constant=lambda _: sys.float_info.max), indent=2)


def write_junit(results: Results, path: Path) -> None:
    root = ElementTree.Element("testsuites", _counts("gpuc check", [c for each in results.values() for c in each]))
    for file, checks in results.items():
        suite = ElementTree.SubElement(root, "testsuite", _counts(name := printable(str(file)), checks))
        for check in checks:
            case = ElementTree.SubElement(suite, "testcase", classname=name, name=check.name)
            detail = printable(check.detail)  # XML cannot hold most control characters.
            tag, attributes = ("system-out", {}) if check.passed else ("failure", {"message": detail})
            ElementTree.SubElement(case, tag, attributes).text = detail
    ElementTree.indent(root)
    with atomic_write(path) as out:
        out.write(ElementTree.tostring(root, "utf-8", xml_declaration=True) + b"\n")


def _counts(name: str, checks: Sequence[Check]) -> dict[str, str]:
    return {"name": name, "tests": str(len(checks)), "failures": str(sum(not check.passed for check in checks))}
