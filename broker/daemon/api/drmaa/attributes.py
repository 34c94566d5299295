"""The attributes of a DRMAA 1.0 job template, and how each is written."""

import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from broker.daemon.api.drmaa.errors import DrmaaError, Errno
from broker.formats.draft import MAX_SECONDS, suggestion
from broker.formats.option_values import next_moment
from broker.formats.reading import Options
from broker.model.errors import InvalidError

HOME, WORKDIR, INDEX = "$drmaa_hd_ph$", "$drmaa_wd_ph$", "$drmaa_incr_ph$"

_MOMENT = re.compile(
    r"(?:(?:(?:(\d\d|\d{4})/)?(\d\d?)/)?(\d\d?) +)?(\d\d?):(\d\d)(?::(\d\d))?(?: *([-+]\d\d?):([0-5]\d))?",
    re.ASCII,
)


class Moment(NamedTuple):
    fields: tuple[str | None, ...]  # These run from year to second. The leading ones may be left open.
    utc_offset_s: int | None


class StreamPath(NamedTuple):
    host: str
    path: str


class Attribute(NamedTuple):
    parse: Callable[[str], object] = str
    default: str = ""
    vector: bool = False


def _bad_format(text: str, wanted: str) -> DrmaaError:
    return DrmaaError(Errno.INVALID_ATTRIBUTE_FORMAT, f"{text[:200]!r} is not {wanted}")


def _switch(no: str, yes: str) -> Attribute:
    def parse(text: str) -> bool:
        if text.lower() not in (no, yes):
            raise InvalidError(f"{text[:200]!r} is neither {yes} nor {no}")
        return text.lower() == yes

    return Attribute(parse, no)


def _directory(text: str) -> str:
    if WORKDIR in text or HOME in text[1:]:
        raise _bad_format(text, f"a directory; {HOME} can only come first, and {WORKDIR} not at all")
    return text


def _stream_path(text: str) -> StreamPath:
    """The standard wants the colon even without a host, but programs forget it, so it is optional."""
    match = re.fullmatch(r"([\w.-]*):(.*)", text, re.DOTALL)
    host, path = match.groups() if match else ("", text)
    if not path:
        raise _bad_format(text, "[host]:path")
    return StreamPath(host, path)


def _transfers(text: str) -> str:
    if set(text.lower()) - set("ioe"):
        raise InvalidError(f"{text[:200]!r} has letters other than i, o and e")
    return text.lower()


def _moment(text: str) -> Moment:
    if not (match := _MOMENT.fullmatch(text.strip())):
        raise _bad_format(text, "a time; write [[[[CC]YY/]MM/]DD] hh:mm[:ss] [+UU:uu]")
    *fields, hours, minutes = match.groups()
    next_moment(Options(), *fields)  # This refuses a date that no year has.
    offset = (int(hours) * 60 + int(hours[0] + minutes)) * 60 if hours else None
    return Moment(tuple(fields), offset)


def _duration(text: str) -> int:
    if not re.fullmatch(r"(\d{1,10}:){0,2}\d{1,10}", text.strip(), re.ASCII):
        hint = "" if text else " (Python's drmaa package needs bytes here, such as b'3600')"
        raise _bad_format(text, f"a duration; write [[h:]m:]s{hint}")
    seconds = sum(int(part) * 60**power for power, part in enumerate(reversed(text.split(":"))))
    if not 1 <= seconds <= MAX_SECONDS:
        raise InvalidError(f"a limit is between 1 and {MAX_SECONDS} seconds, not {seconds}")
    return int(seconds)


def _variable(text: str) -> tuple[str, str]:
    name, equals, value = text.partition("=")
    if not name or not equals:
        raise _bad_format(text, "NAME=value")
    return name, value


ATTRIBUTES = {
    "drmaa_remote_command": Attribute(),
    "drmaa_js_state": _switch("drmaa_active", "drmaa_hold"),
    "drmaa_wd": Attribute(_directory),
    "drmaa_job_category": Attribute(),
    "drmaa_native_specification": Attribute(),
    "drmaa_block_email": _switch("0", "1"),
    "drmaa_start_time": Attribute(_moment),
    "drmaa_job_name": Attribute(),
    "drmaa_input_path": Attribute(_stream_path),
    "drmaa_output_path": Attribute(_stream_path),
    "drmaa_error_path": Attribute(_stream_path),
    "drmaa_join_files": _switch("n", "y"),
    "drmaa_transfer_files": Attribute(_transfers),
    "drmaa_deadline_time": Attribute(_moment),
    "drmaa_wct_hlimit": Attribute(_duration, "0"),
    "drmaa_wct_slimit": Attribute(_duration, "0"),
    "drmaa_duration_hlimit": Attribute(_duration, "0"),
    "drmaa_duration_slimit": Attribute(_duration, "0"),
    "drmaa_v_argv": Attribute(vector=True),
    "drmaa_v_env": Attribute(_variable, vector=True),
    "drmaa_v_email": Attribute(vector=True),
}


def attribute_named(name: str, vector: bool | None = None) -> Attribute:
    if not (attribute := ATTRIBUTES.get(name)):
        hint = suggestion(name, ATTRIBUTES, "drmaa_get_attribute_names lists them")
        raise InvalidError(f"there is no attribute {name[:200]!r}; {hint}")
    if vector not in (None, attribute.vector):
        kind = "vector" if attribute.vector else "scalar"
        raise InvalidError(f"{name} is a {kind} attribute; use the calls for those")
    return attribute


def parse(name: str, values: Sequence[str]) -> Any:
    """Return None for a scalar that is empty or has its default."""
    attribute = attribute_named(name)
    try:
        if attribute.vector:
            return tuple(map(attribute.parse, values))
        if len(values) != 1:
            raise InvalidError(f"it takes one value, not {len(values)}")
        if attribute.parse is _duration:  # An empty one is refused, because a binding has lost its value.
            return None if values[0] == attribute.default else _duration(values[0])
        return attribute.parse(values[0]) if values[0] else None
    except DrmaaError as error:
        raise DrmaaError(error.number, f"{name}: {error}") from None
    except InvalidError as error:
        raise DrmaaError(Errno.INVALID_ATTRIBUTE_VALUE, f"{name}: {error}") from None


def parse_template(template: Mapping[str, Sequence[str]]) -> dict[str, Any]:
    """Return the attributes that are set, by their names without `drmaa_`."""
    parsed = {name.removeprefix("drmaa_"): parse(name, values) for name, values in template.items()}
    return {name: value for name, value in parsed.items() if value is not None}
