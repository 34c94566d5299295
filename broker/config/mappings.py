"""Read the `[portable]` tables of `broker.toml`, which say what sites' own queues and resources mean."""

from collections.abc import Mapping
from functools import partial

from broker.config import values
from broker.config.document import BadKeyError, line_of, parse, read_entries, read_keys, read_text
from broker.formats.reading import Mappings
from broker.model.errors import InvalidError

_TABLES = ("queues", "slurm", "pbs", "gridengine", "lsf")


def load_mappings(path: str) -> Mappings:
    """Read only these tables, since a command that translates a script has no use for the sites."""
    text = read_text(path)
    table = {"portable": parse(text, path).get("portable", {})}
    try:
        mappings: Mappings = read_keys(table, {"portable": read_mappings})["portable"]
    except BadKeyError as error:
        raise InvalidError(f"{path}:{line_of(text, error.keys)}: {error}") from None
    return mappings


def read_mappings(table: object) -> Mappings:
    return read_keys(table, {name: partial(_table, name) for name in _TABLES})


def _table(name: str, table: object) -> dict[str, str]:
    # The scripts' readers are slow to import, and most configs have no mappings.
    from broker.formats.scripts.mappings import canonical_key
    from broker.formats.scripts.translation import DIALECTS

    meanings: dict[str, str] = {}

    def read(typed: str, entry: object) -> None:
        meaning = _meaning(entry)
        key = values.word(typed) if name == "queues" else canonical_key(DIALECTS[name], typed)
        if key in meanings:
            raise InvalidError(f"{key} is mapped already, in another spelling; keep one")
        meanings[key] = meaning

    read_entries(table, read)
    return meanings


def _meaning(entry: object) -> str:
    found = read_keys(entry, {"as": _options, "ignore": values.flag}) if isinstance(entry, Mapping) else {}
    if ("as" in found) == found.get("ignore", False):
        raise InvalidError('give either `as` or `ignore`, as in { as = "--gpus 1" } or { ignore = true }')
    return str(found.get("as", ""))


def _options(value: object) -> str:
    from broker.formats.scripts import mapped_options

    mapped_options.parse(meaning := values.word(value))
    return meaning
