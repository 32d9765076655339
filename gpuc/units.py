"""Numbers as people read them."""


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def human_bytes(size: int) -> str:
    return _scaled(size, 1024, ["B", "KiB", "MiB", "GiB"])


def human_count(number: int) -> str:
    return _scaled(number, 1000, ["", "k", "M", "G", "T"])


def _scaled(number: int, base: int, units: list[str]) -> str:
    power = sum(number >= base**exponent for exponent in range(1, len(units)))
    return f"{number / base**power:.{1 if power else 0}f} {units[power]}".rstrip()
