"""`gpuc.check`: proves that an artifact is sound, current, right and within budget."""

from gpuc.checks.checklist import check
from gpuc.checks.records import Check

__all__ = ["Check", "check"]
