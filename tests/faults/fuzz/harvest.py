"""A pytest plug-in that keeps all that our other tests give to a parser, as seeds in $FUZZ_DIR."""

import hashlib
import os
import re
import shlex
from functools import wraps
from pathlib import Path

from broker.adapters.registry import adapter_class, adapter_names
from broker.config import settings
from broker.formats import options, recognise
from broker.formats.tables import reader
from broker.matching import expressions
from tests.adapters.standins import driver

LONGEST = 20_000


def keep(target, data):
    data = data.encode(errors="replace") if isinstance(data, str) else data
    if len(data) <= LONGEST:
        (directory := Path(os.environ["FUZZ_DIR"], "corpus", target)).mkdir(parents=True, exist_ok=True)
        (directory / hashlib.sha1(data).hexdigest()).write_bytes(data)


def _overhear(owner, name, listener):
    @wraps(parser := getattr(owner, name))
    def overheard(*arguments, **named):
        listener(*arguments)
        return parser(*arguments, **named)

    setattr(owner, name, overheard)


def _job_file(data, *_):
    keep("xml" if data.startswith(b"<") else "script" if data.startswith(b"#") else "rsl-gridway", data)


def _options(words):
    keep("options", "\n".join(words))
    keep("native-specification", shlex.join(words))


def _inventory(adapter, replies):
    texts = (replies[name].stdout for name in adapter.inventory_commands() if name in replies)
    keep(f"{adapter.name}-inventory", "\f".join(texts))


def _jobs(adapter, *arguments):
    keep(f"{adapter.name}-jobs", arguments[-1].stdout or arguments[-1].stderr)


def pytest_collection_modifyitems(items):
    """Leave out the tests that read other projects' files, or that damage their inputs themselves."""
    items[:] = [
        each
        for each in items
        if not each.get_closest_marker("skipif") and not re.search("damaged|mutated|random|_any_", each.name)
    ]


def pytest_configure():
    driver.PUBLIC = Path("/nonexistent")
    _overhear(recognise, "read_description", _job_file)
    _overhear(options, "parse_options", _options)
    _overhear(reader, "read_table", lambda data, *_: keep("sheet", data))
    _overhear(expressions, "parse_expression", lambda text: keep("expression", text))
    _overhear(settings, "parse_settings", lambda text, *_: keep("config", text))
    for adapter in map(adapter_class, adapter_names()):
        _overhear(adapter, "parse_inventory", _inventory)
        for name in ("parse_status", "parse_history", "parse_submit"):
            _overhear(adapter, name, _jobs)
