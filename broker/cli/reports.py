"""What `usage` and `accounting` have in common: the times that they take, and cells of CSV."""

import argparse
import re
import time
from datetime import datetime

from broker.cli.output import printable
from broker.model.errors import InvalidError
from broker.model.units import parse_duration


def moment(typed: str) -> int:
    """Read a date, or a duration before now, as seconds since the epoch."""
    try:
        if re.match(r"\s*\d{4}-\d\d-", typed):
            return max(int(datetime.fromisoformat(typed.strip().upper()).timestamp()), 0)
        return max(int(time.time() - parse_duration(typed)), 0)
    except (ValueError, InvalidError):
        raise argparse.ArgumentTypeError(
            f"{typed!r} is not a time; write 7d, 2030-01-31 or 2030-01-31T18:00"
        ) from None


def text_cell(text: str) -> str:
    """A spreadsheet takes a cell that starts with = + - or @ for a formula.

    Where the list separator is a semicolon, it also starts a cell after each of those.
    """
    return re.sub(r"""(^|;)(?=[\s"]*[=+\-@])""", r"\1'", printable(text))
