"""Look a script's requests up in the config's `[portable]` tables, and name the mappings that are missing."""

import json
import re

from broker.formats.draft import Outcome, ignored
from broker.formats.reading import Fate, FormatError
from broker.formats.scripts.dialect import Dialect, Job, NativeOnlyError, Request
from broker.model.errors import InvalidError

_KEY = re.compile(r"(--?[A-Za-z][^ =\[]*)(?: ([^=\[]*[^ =\[]))?(?: ?= ?(.+)| ?\[(.+)\])?")
_LIST_OPTIONS = ("-l", "-W", "-R", "-soft", "-gpu", "--gres")  # Each item of these has a key of its own.
_MOST_SHOWN = 20


def request(name: str, value: str) -> Request:
    """Describe an option, or an item such as `-l rmem`. Its mapping may be for any value, or for this one."""
    if not value:
        return Request((name,), value)
    exact = f"{name}[{value}]" if name.startswith("-R ") else f"{name}={value}"
    return Request((" ".join(exact.split()), name), value)


def for_this_value(wanted: Request, instead: str = "") -> Request:
    return wanted._replace(keys=wanted.keys[:1], instead=instead)


def guessed(wanted: Request, name: str, *, memory: str = "--mem") -> Request:
    """Propose a meaning from the resource's name. The user reads it before it takes effect."""
    value = wanted.value.lower()
    if "mem" in name and "gpu" not in name and re.fullmatch(r"[\d.]+[kmgt]i?b?", value):
        return wanted._replace(instead=f"{memory} {{value}}")
    if "gpu" in name and value.isdecimal() and "mem" not in name:
        return wanted._replace(instead="--gpus {value}")
    if value in ("", "true", "yes") and re.fullmatch(r"[\w.-]+", name):
        return for_this_value(wanted, f"--feature {name}")
    if re.search("system|model|type|arch|feature", name) and re.fullmatch(r"[\w.-]+", value):
        return wanted._replace(instead="--gpus {value}" if "gpu" in name else "--feature {value}")
    return wanted


def key_for(job: Job, wanted: Request) -> str | None:
    table = job.options.mappings.get(job.scheduler, {}) if job.options.portable else {}
    return next((key for key in wanted.keys if key in table), None)


def use(job: Job, wanted: Request) -> bool:
    """Return whether the config maps this request. If so, the mapping is applied after the other options."""
    if (key := key_for(job, wanted)) is None:
        return False
    meaning = job.options.mappings[job.scheduler][key]
    job.mapped.append((job.report.line, key, meaning, wanted.value))
    job.report.record(key, outcome_of(meaning.replace("{value}", wanted.value)))
    return True


def outcome_of(meaning: str) -> Outcome:
    return Outcome(Fate.USED, f"mapped to {meaning}") if meaning else ignored("the config says so")


def require(job: Job, wanted: Request) -> None:
    """Handle a request whose meaning each site decides."""
    if not job.options.portable:
        raise NativeOnlyError
    if not use(job, wanted):
        job.unmapped.append((job.report.line, wanted))


def check_complete(job: Job) -> None:
    """Refuse once for all that is unmapped, with tables that can be appended to any config."""
    if not job.unmapped:
        return
    missing: dict[str, tuple[int | None, Request]] = {}
    for line, wanted in sorted(job.unmapped, key=lambda each: each[0] or 0):
        missing.setdefault(wanted.keys[-1], (line, wanted))
    shown = list(missing.items())[:_MOST_SHOWN]
    problems: list[str] = []
    tables = []
    for key, (line, wanted) in shown:
        problem = job.report.refusal(line, f"{key}: {wanted.problem}").problem
        problems.append(f"line {line}: {problem}" if line and problems else problem)
        meaning = f"as = {_toml(wanted.instead)}" if wanted.instead else "ignore = true"
        tables.append(f"[portable.{job.scheduler}.{_toml(key)}]\n{meaning}")
    advice = (
        "To translate the job, add the following to broker.toml, and correct it where it is not what you "
        'mean. `as = "OPTIONS"` says what is asked for, and `ignore = true` runs the job without it.'
    )
    message = "\n\n".join(["\n".join([*problems, advice]), *tables])
    raise FormatError(job.report.path, shown[0][1][0], message)


def _toml(text: str) -> str:
    return json.dumps(text, ensure_ascii=False).replace("\x7f", "\\u007f")


def canonical_key(dialect: Dialect, typed: str) -> str:
    """Spell a key of the config as `request` does, and refuse one that no option could match."""
    match = _KEY.fullmatch(" ".join(typed.split()))
    if not match:
        raise InvalidError('write an option as in "-l rmem", "--constraint=knl" or "-R select[avx]"')
    flag, item, value, term = match.groups()
    flag = dialect.synonyms.get(flag, flag)
    if item and flag not in _LIST_OPTIONS:
        raise InvalidError(f'join an option and its value with =, as in "{flag}={item}"')
    name = f"{flag} {item.lower()}" if item else flag
    name = dialect.synonyms.get(name, name)
    return f"{name}[{term.replace(' ', '')}]" if term else request(name, value or "").keys[0]
