"""Escaping CSV cells that a spreadsheet would evaluate."""

import re
from typing import Any

# Leading apostrophes are included so that removing one apostrophe always restores the cell.
FORMULA_PATTERN = re.compile(r"'*\s*[-+=@－＋＝＠]")
NUMBER_PATTERN = re.compile(r"[-+]?[0-9]+(\.[0-9]+)?")


def escape_formula(cell: Any) -> Any:
    """Prefix an apostrophe, which marks a cell as text, if `cell` is a string that would be read as a formula."""
    is_formula = isinstance(cell, str) and FORMULA_PATTERN.match(cell) and not NUMBER_PATTERN.fullmatch(cell)
    return f"'{cell}" if is_formula else cell
