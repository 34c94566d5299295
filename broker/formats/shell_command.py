"""Wrap a job's command in `sh`, to expand values that only the site knows and to run steps around it."""

import re
import shlex
from collections.abc import Sequence
from posixpath import normpath

from broker.formats.draft import Draft
from broker.model.errors import InvalidError
from broker.model.validation import leaves_directory

# No text that a job can be given holds a NUL, so a NUL can delimit what the shell must expand.
MARK = "\0"

_URL = re.compile(r"[A-Za-z][\w+.-]*://")


def at_site(expansion: str) -> str:
    """Mark an expansion such as `$HOME`, which `sh` is to make where the job runs."""
    return f"{MARK}{expansion}{MARK}"


def is_url(text: str) -> bool:
    return bool(_URL.match(text))


def without_site_values(text: str) -> str:
    if MARK in text:
        raise InvalidError(
            f"{text.split(MARK)[1]} is known only once the job runs, too late for this; write it out"
        )
    return text


def name_in_directory(name: str) -> str:
    if not name or leaves_directory(without_site_values(name)):
        raise InvalidError(f"{name!r} lies outside the job's directory; use a relative path without ..")
    return normpath(name)


def quoted(job: Draft, text: str) -> str:
    """Quote the text as one word of `sh`, in which only the marked parts are expanded."""
    parts = text.split(MARK)
    words = [f'"{part}"' if at % 2 else _literal(job, part) for at, part in enumerate(parts) if part]
    return "".join(words) or "''"


def _literal(job: Draft, text: str) -> str:
    """Pass text with a {column} in a variable, because any text may be filled in after the quoting."""
    if not re.search(r"\{(?!broker\.)", text):
        return shlex.quote(text)
    name = f"BROKER_TEXT_{len(job.env)}"
    job.env[name] = text
    return f'"${name}"'


def set_command(
    job: Draft, words: Sequence[str], before: Sequence[str] = (), after: Sequence[str] = ()
) -> None:
    """Run `words` between these `sh` commands, and expand the marked parts of them and of the variables."""
    late = {name: value for name, value in job.env.items() if MARK in value}
    steps = [*(f"export {name}={quoted(job, value)}" for name, value in late.items()), *before]
    if not steps and not after and not any(MARK in word for word in words):
        job.set(command=tuple(words))
        return
    run = " ".join([*(quoted(job, word) for word in words), '"$@"'])
    job.env = {name: value for name, value in job.env.items() if name not in late}
    script = " && ".join([*steps, run if after else f"exec {run}"])
    if after:
        script += "; status=$?" + "".join(f"; {step} || status=$((status ? status : 1))" for step in after)
        script += "; exit $status"
    job.set(command=("/bin/sh", "-c", script, "sh"), name=job.spec.name or _plain_name(words[0]))


def _plain_name(program: str) -> str:
    return "".join(program.split(MARK)[::2]).rpartition("/")[2]
