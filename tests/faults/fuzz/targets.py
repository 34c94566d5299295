"""Each of our parsers as a function of bytes. It may refuse them with one of our errors, and nothing else."""

import asyncio
import io
import signal
from contextlib import suppress
from functools import cache, partial
from unittest.mock import patch

import msgspec

from broker.adapters.registry import adapter_class
from broker.config.settings import parse_settings
from broker.daemon.api.drmaa import templates
from broker.daemon.api.drmaa.fields import DrmaaCaller, Fields
from broker.daemon.api.drmaa.v2 import templates as templates2
from broker.drmaa import codec, values
from broker.formats.options import OptionContext, apply_options, parse_options
from broker.formats.reading import Options
from broker.formats.recognise import read_description
from broker.formats.tables.reader import read_table
from broker.formats.tables.rows import TableOptions
from broker.matching.expressions import parse_expression
from broker.model.errors import BrokerError
from broker.model.evidence import AttemptStatus
from broker.model.ids import JobId
from broker.model.inventory import Inventory
from broker.model.native import NativeJob, Reply, SubmitOutcome
from broker.model.placeholders import expand
from broker.model.sites import SiteSettings
from broker.model.spec import JobSpec
from broker.model.validation import validate
from broker.remote import shell
from broker.remote.spool_report import parse_report
from broker.staging import tar
from tests.adapters.recorded import make_request
from tests.formats.text_formats import NOW

MOST_CPU_S = 3
SCHEDULERS = ("slurm", "gridengine", "htcondor", "pbs", "torque", "lsf", "direct")
MARKER = "@marker"
BETWEEN_REPLIES = "\f"
RECORDS = (values.JobInfo, list[values.MachineInfo], values.NotificationBatch)

_CALLER = DrmaaCaller("/nonexistent/work", "/nonexistent/home", [b"PATH=/bin", b"A=1"])
_FACTS = {"cpus": 8, "memory": 2**34, "arch": "x86_64", "load": 0.5, "os_version": "5.14", "gpu": True}


class TooSlowError(BaseException):
    """No `except Exception` may swallow it."""


def feed(name, data):
    """Return whether the parser accepted the input. The limit is on CPU time, so a busy machine is fine."""
    if name.startswith(("native", "drmaa")) and b"--each" in data:
        return False  # it would open whichever file chance has named

    def give_up(*_):
        raise TooSlowError(f"{len(data)} bytes took more than {MOST_CPU_S} s")

    signal.signal(signal.SIGVTALRM, give_up)
    signal.setitimer(signal.ITIMER_VIRTUAL, MOST_CPU_S)
    try:
        TARGETS[name](data)
    except (BrokerError, tar.DamagedArchiveError) as refusal:
        assert str(refusal)
        return False
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
    return True


def _text(data):
    return data.decode(errors="replace")


def _assert_storable(value, kind):
    """What cannot be read back would keep the daemon from starting."""
    msgspec.json.decode(msgspec.json.encode(value), type=kind)


def _use(spec):
    validate(spec)
    msgspec.json.encode(expand(spec, JobId(1, next(iter(spec.array.indices)) if spec.array else None)))


@patch("broker.formats.jsdl.sweep_jobs.MAX_CELLS", 10_000)  # a million jobs are allowed, and take seconds
def job_file(data):
    def read(**choices):
        reading = read_description(data, "job", Options(now=NOW, **choices), lambda _: b"EXECUTABLE = date\n")
        for spec in reading.jobs[:3] if reading else ():
            _use(spec)

    with suppress(BrokerError):
        read(portable=True, strict=True)
    read()


def expression(data):
    parsed = parse_expression(_text(data))
    parsed.holds(_FACTS)
    parsed.score(_FACTS)


def sheet(data):
    array = read_table(data, "samples.csv", TableOptions(used=frozenset({"sample"})))
    _use(JobSpec(("echo", "{sample}"), array=array))


def options(data):
    here = OptionContext(now=NOW, environ={"A": "1"}, exists=lambda _: False, read=lambda _: b"a\n1\n")
    _use(apply_options(JobSpec(("true",)), parse_options(_text(data).split("\n")), here))


def config(data):
    parse_settings(_text(data), "/nonexistent/broker.toml")


def _describe(template):
    _use(templates.describe(template, _CALLER, None, {}, NOW))


def native_specification(data):
    _describe({"drmaa_remote_command": ["true"], "drmaa_native_specification": [_text(data)]})


def drmaa1_call(data):
    _describe(Fields(data).template())


def drmaa2_call(data):
    template = codec.read(values.JobTemplate, Fields(data).text, "the template")
    _use(templates2.describe(template, _CALLER, None, _default_settings(), NOW))


def drmaa2_record(data):
    take = Fields(data).text
    for each in RECORDS:
        list(codec.write(each, codec.read(each, take, "it"), "it"))


@cache
def _default_settings():
    return parse_settings("", "/nonexistent/broker.toml")


def archive(data):
    """Also try the input with its checksums corrected, which random damage would never do."""
    blocks = (data[at : at + tar.BLOCK] for at in range(0, len(data), tar.BLOCK))
    for each in (b"".join(map(_with_checksum, blocks)), data):
        for member in (reader := tar.Reader(io.BytesIO(each))):
            size = sum(len(data) for _, data in reader.runs(member))
            assert size == member.size if member.sparse_size is None else size < member.size


def _with_checksum(block):
    if block[257:262] != b"ustar":
        return block
    return b"%b%06o\0 %b" % (block[:148], sum(block[:148] + b" " * 8 + block[156:]), block[156:])


def report(data):
    _assert_storable(parse_report(_text(data)), tuple[AttemptStatus, ...])


class _Channel:
    def __init__(self, data, size):
        self._stream, self._size = io.BytesIO(data), size

    async def read(self):
        return self._stream.read(self._size)

    async def write(self, _):
        pass


def framed_reply(data):
    """How the bytes are cut into packets must make no difference."""

    async def converse(size):
        it = shell.Shell(_Channel(data, size))
        await it.greet("")
        return it.pid, await it.run("true")

    drawn, shell._new_marker = shell._new_marker, lambda: MARKER
    try:
        assert _event_loop().run_until_complete(converse(5)) == _event_loop().run_until_complete(converse(-1))
    finally:
        shell._new_marker = drawn


_event_loop = cache(asyncio.new_event_loop)


@cache
def adapter(scheduler):
    return adapter_class(scheduler)(SiteSettings(name="site"))


def job_replies(scheduler, data):
    """Only a listing may be refused."""
    it, text = adapter(scheduler), _text(data)
    try:
        for reply in (Reply(0, text), Reply(1, "", text)):
            for tasks in (1, 3):
                _assert_storable(it.parse_submit(make_request(tasks=tasks), reply), SubmitOutcome)
            _assert_storable(it.parse_history(reply), list[NativeJob])
    except BrokerError as error:
        raise AssertionError("a reply to a submit or about history was refused") from error
    _assert_storable(it.parse_status(Reply(0, text)), list[NativeJob])


def inventory(scheduler, data):
    names = list(adapter(scheduler).inventory_commands())
    texts = _text(data).split(BETWEEN_REPLIES) + [""] * len(names)
    replies = {name: Reply(0, text) for name, text in zip(names, texts, strict=False)}
    _assert_storable(adapter(scheduler).parse_inventory(replies), Inventory)


TARGETS = {
    **dict.fromkeys(("xml", "rsl-gridway", "script"), job_file),
    "expression": expression,
    "sheet": sheet,
    "options": options,
    "config": config,
    "native-specification": native_specification,
    "drmaa1-call": drmaa1_call,
    "drmaa2-call": drmaa2_call,
    "drmaa2-record": drmaa2_record,
    "archive": archive,
    "report": report,
    "framed-reply": framed_reply,
    **{f"{name}-jobs": partial(job_replies, name) for name in SCHEDULERS},
    **{f"{name}-inventory": partial(inventory, name) for name in SCHEDULERS},
}
