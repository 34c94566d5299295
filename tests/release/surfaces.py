"""What other people's programs rely on, read off the product as facts of one line each.

A set that may grow has a fact for each member. One that may not, such as what a call requires, is one fact.
"""

import inspect
import io
import json
import os
import re
import subprocess
from contextlib import redirect_stdout
from enum import Enum
from importlib import import_module
from pathlib import Path
from unittest import mock

import msgspec
from prometheus_client.parser import text_string_to_metric_families

from broker.cli.command import Parser
from broker.cli.main import COMMANDS, find_command, main
from broker.client.connection import Connection
from broker.client.wire import Request
from broker.config.settings import parse_settings
from broker.daemon.api import openapi as api_description
from broker.daemon.api.application import ALL_ROUTES
from broker.daemon.hooks.payload import HookEvent
from broker.drmaa.building import DRMAA_1, DRMAA_2, build_library
from broker.model.errors import BrokerError, InvalidError
from tests.cli.driver import until

TESTS = Path(__file__).parents[1]

_VALUES = ("true", "3", "0.5", '"90s"', '"4G"', '"/word"', '["/word"]')
_NAME = "zzzz"  # like no key, so that a refusal lists them all
_KEYED_BY_DATA = ("counts", "score", "gpus", "env", "files", "spec")
_PYTHON = {
    "broker.client": ("Client", "AsyncClient"),
    "broker.drmaa.api": None,
    "broker.adapters.base": None,
    "broker.matching.policies": ("Policy", "Prospect"),
    **{
        f"broker.model.{name}": None
        for name in ("spec", "resources", "views", "errors", "states", "native", "inventory")
    },
}


def cli(_):
    for name in COMMANDS:
        find_command(name).add_arguments(parser := Parser(add_help=False))
        yield f"{name}: requires {sum(each.required and each.nargs != '*' for each in parser._actions)}"
        for at, action in enumerate(parser._get_positional_actions(), 1):
            yield f"{name}: argument {at} is {action.metavar or action.dest}{action.nargs or ''}"
        for action in parser._actions:
            for flag in action.option_strings:
                yield f"{name}: {flag}{'' if action.nargs == 0 else ' VALUE'}"
            yield from (f"{name}: {action.dest} may be {choice}" for choice in action.choices or ())


def config(_, keys=()):
    """Found as a user would find them: from what is accepted, and what refusals offer instead."""
    shown = ".".join(keys).replace(_NAME, "NAME")
    if known := _choices((*keys, _NAME), "1", "unknown key"):
        for key in known:
            yield from config(_, (*keys, key))
    elif _refusal((*keys, _NAME), "1970-01-01") or _choices((*keys, _NAME, _NAME), "1", "unknown key"):
        yield from config(_, (*keys, _NAME))
    else:
        yield shown
        yield from (f"{shown} = {value}" for value in _VALUES if not _refusal(keys, value))
        yield from (f'{shown} = "{each}"' for each in _choices(keys, f'"{_NAME}"', "is unknown"))


def _refusal(keys, value):
    """What is said about this very key."""
    needed = f'sites.{_NAME}.host = "h"\n' if keys[0] == "sites" and keys[2:3] not in ((), ("host",)) else ""
    try:
        parse_settings(f"{needed}{'.'.join(keys)} = {value}", "/broker.toml")
    except InvalidError as error:
        return str(error).partition(f" {'.'.join(keys)}: ")[2]
    return ""


def _choices(keys, value, complaint):
    return _refusal(keys, value).partition(f"{complaint}; choose from ")[2].replace(",", "").split()


def json_fields(broker):
    job = broker.submit("--", "true")
    calls = [
        *(f"{name} {job}" for name in ("wait", "show", "ps", "why", "events")),
        *("sites", "queues", "machines", "usage", "site resume local", "doctor", "show nothing"),
        *("submit --dry-run -- true", "submit --hold -- true", "cancel last"),
        f"check {TESTS.parent}/config/examples/words.jsdl",
        f"simulate {TESTS}/simulation/small.swf --seeds 1 --policy round-robin",
    ]
    for call in calls:
        before, dashes, after = call.partition(" -- ")
        with mock.patch.dict(os.environ, broker.env), redirect_stdout(printed := io.StringIO()):
            status = main([*before.split(), "--json", *dashes.split(), *after.split()])
        name = "a refusal" if status == 2 else re.match(r"site \w+|submit --dry-run|\w+", call)[0]
        yield from (f"{name}: {path}" for path in _paths(json.loads(printed.getvalue()), ""))
    yield from (f"the hook's input: .{field.encode_name}" for field in msgspec.structs.fields(HookEvent))


def _paths(value, path):
    if isinstance(value, list):
        for each in value:
            yield from _paths(each, f"{path}[]")
    elif isinstance(value, dict) and not path.endswith(_KEYED_BY_DATA):
        for key, each in value.items():
            yield f"{path}.{key}"
            yield from _paths(each, f"{path}.{key}")


def openapi(_):
    document = api_description.describe(ALL_ROUTES, "")
    for path, methods in document["paths"].items():
        for method, operation in methods.items():
            route = f"{method.upper()} {path}"
            yield f"{route} is {operation['operationId']}"
            for each in operation["parameters"]:
                yield from _schema(f"{route} {each['in']} {each['name']}", each["schema"])
            bodies = {"takes": operation.get("requestBody", {}), "gives": operation["responses"]["200"]}
            for verb, body in bodies.items():
                for media_type, content in body.get("content", {}).items():
                    yield from _schema(f"{route} {verb} {media_type}", content.get("schema", {}))
    for name, schema in document["components"]["schemas"].items():
        yield from _schema(name, schema)
    yield from (f"Problem.code may be {kind.code}" for kind in _errors())


def _errors():
    return [each for each in BrokerError.__subclasses__() if each.__module__ == BrokerError.__module__]


def _schema(where, schema):
    if "anyOf" not in schema and "enum" not in schema:
        yield f"{where} is {schema.get('$ref', schema.get('type', 'anything')).rpartition('/')[2]}"
    if "default" in schema:
        yield f"{where} defaults to {json.dumps(schema['default'])}"
    if schema.get("additionalProperties") is False:  # it is sent to us
        yield f"{where} requires {', '.join(sorted(schema.get('required', ()))) or 'nothing'}"
    else:
        yield from (f"{where} always has {name}" for name in schema.get("required", ()))
    yield from (f"{where} may be {each}" for each in schema.get("enum", ()))
    parts = [
        *((where, each) for each in schema.get("anyOf", ())),
        *((f"{where}.{name}", each) for name, each in schema.get("properties", {}).items()),
        *((f"{where}[{at}]", each) for at, each in enumerate(schema.get("prefixItems", ()))),
        (f"{where}[]", schema.get("items")),
        (f"{where}.*", schema.get("additionalProperties")),
    ]
    for place, part in parts:
        if isinstance(part, dict):
            yield from _schema(place, part)


def metrics(broker):
    def scraped():
        (request := Request("GET", "metrics")).target = "/metrics"
        text = Connection(broker.paths).fetch(request).decode()
        families = [each for each in text_string_to_metric_families(text) if each.name.startswith("broker_")]
        # Only a site with an SSH certificate has an expiry.
        return all(each.samples or "expiry" in each.name for each in families) and families

    broker("run", "--", "true")
    for family in until(scraped):
        yield f"{family.name} is a {family.type}"
        yield from (f"{each.name}{{{','.join(sorted(each.labels))}}}" for each in family.samples)


def c_symbols(broker):
    for library in (DRMAA_1, DRMAA_2):
        built = build_library(library, broker.directory, ["-O0"])
        symbols = subprocess.check_output(["nm", "-D", "--defined-only", "-j", built], text=True)
        yield from (f"{library.soname}: {name}" for name in symbols.split())


def python(_):
    for path, names in _PYTHON.items():
        module = import_module(path)
        own = [name for name, each in vars(module).items() if getattr(each, "__module__", None) == path]
        for name in names or getattr(module, "__all__", own):
            if not name.startswith("_"):
                yield from _member(f"{path.removesuffix('.api')}.{name}", getattr(module, name))


def _member(name, it):
    yield f"{name} = {it!r}" if type(it) is str else name
    if inspect.isfunction(it):
        yield from _signature(name, it)
    elif inspect.isclass(it) and issubclass(it, Enum):
        yield from (f"{name}.{each.name} = {each.value!r}" for each in it)
    elif inspect.isclass(it):
        if issubclass(it, Exception):
            yield f"{name} is a {it.__base__.__name__}"
        else:
            yield from _signature(name, it)
        if abstract := getattr(it, "__abstractmethods__", None):
            yield f"{name}: a subclass must have {', '.join(sorted(abstract))}"
        for owner in it.__mro__:
            for key, each in vars(owner).items() if owner.__module__.startswith("broker.") else ():
                if not key.startswith("_") and not inspect.ismemberdescriptor(each):
                    yield from _member(f"{name}.{key}", getattr(it, key))


def _signature(name, function):
    parameters = [each for each in inspect.signature(function).parameters.values() if each.name != "self"]
    required = [
        each.name for each in parameters if each.default is each.empty and "VAR" not in each.kind.name
    ]
    yield f"{name}({', '.join(required)}){' is async' * inspect.iscoroutinefunction(function)}"
    for at, each in enumerate(parameters, 1):
        if each.kind is not each.KEYWORD_ONLY:
            yield f"{name}: argument {at} is {'*' * ('VAR' in each.kind.name)}{each.name}"
        if each.default is not each.empty:
            is_plain = isinstance(each.default, str | int | float | tuple | None)
            yield f"{name}: {each.name}={repr(each.default) if is_plain else '...'}"


SURFACES = {each.__name__: each for each in (cli, config, json_fields, openapi, metrics, c_symbols, python)}
