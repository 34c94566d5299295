"""`broker accounting` prints a line for each job."""

import csv
import sys
from itertools import chain

from broker.cli.command import JSON, Args, argument, command
from broker.cli.output import print_json
from broker.cli.reports import moment, text_cell
from broker.client.connection import Connection
from broker.client.listing import array_parts
from broker.client.wire import Request
from broker.model.accounting import AccountingLine

_COLUMNS = AccountingLine.__struct_fields__


@command(
    argument("--since", metavar="WHEN", type=moment, help="7d, 2030-01-31 or 2030-01-31T18:00"),
    argument("--until", metavar="WHEN", type=moment, help="the first moment that is left out"),
    argument("--user", metavar="NAME", action="append", help="only this user's (administrators only)"),
    JSON,
    examples=["accounting --since 7d", "accounting --since 2030-01-01 --until 2030-02-01 > january.csv"],
)
def accounting(args: Args) -> None:
    """Print a line of CSV for each job that ended in the period, and one more for each further run of it.

    An administrator gets the jobs of all users.
    """
    request = Request("GET", "accounting", since=args.since, until=args.until, user=args.user)
    parts = array_parts(Connection(), request)
    lines = chain(next(parts, []), chain.from_iterable(parts))  # A refusal comes before the heading.
    if args.json:
        print_json(list(lines))
        return
    writer = csv.writer(sys.stdout)
    writer.writerow(_COLUMNS)
    writer.writerows([_cell(line[name]) for name in _COLUMNS] for line in lines)


def _cell(value: object) -> object:
    if isinstance(value, float):
        return f"{value:.6f}"
    return text_cell(value) if isinstance(value, str) else value
