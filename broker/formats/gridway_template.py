"""`Template` builds the job of a GridWay template, by GridWay's rules for variables, words and paths."""

import re
import shlex
from collections.abc import Iterator
from posixpath import basename, dirname, join, normpath

from msgspec.structs import replace

from broker.formats.draft import Draft, TextReport
from broker.formats.reading import Options
from broker.formats.shell_command import at_site, is_url, name_in_directory, without_site_values
from broker.model.errors import InvalidError
from broker.model.placeholders import ARRAY_ID, ARRAY_SIZE, INDEX, JOB_ID, LAST_INDEX
from broker.model.spec import Fact, Input, JobSpec, Stream
from broker.model.validation import leaves_directory

MAX_VALUE_LENGTH = 1024 * 1024
MAX_WORDS_LENGTH = 128 * 1024

_REFERENCE = re.compile(r"\$\{(\w+)\}|\$[A-Za-z_]\w*")
LIST_ENTRY = re.compile(r'(?:"[^"]*"|[^,])+')
_ARCH = at_site("$(uname -m)")
_OF_ARRAYS = {"TASK_ID": INDEX, "PARAM": INDEX, "MAX_PARAM": LAST_INDEX, "TOTAL_TASKS": ARRAY_SIZE}
_VARIABLES = {"JOB_ID": JOB_ID, "ARRAY_ID": ARRAY_ID, "ARCH": _ARCH} | _OF_ARRAYS
_ALIASES = {
    "GW_JOB_ID": Fact.JOB_ID,
    "GW_ARRAY_ID": Fact.ARRAY_ID,
    "GW_TASK_ID": Fact.INDEX,
    "GW_PARAM": Fact.INDEX,
    "GW_HOSTNAME": Fact.SITE,
    "GW_JOB_HOME": Fact.WORKDIR,
}


class Template(Draft):
    def __init__(self, report: TextReport, settings: dict[str, tuple[int, str]], options: Options) -> None:
        self.options = options
        self.settings = settings
        self.words: list[str] = []
        self.before: list[str] = []
        self._home = dirname(report.path)
        self._growth = 0
        spec = JobSpec((), name=basename(report.path), aliases=_ALIASES, outputs=())
        super().__init__(spec, report)
        if options.array:
            self.env |= {"GW_TOTAL_TASKS": ARRAY_SIZE, "GW_MAX_PARAM": LAST_INDEX}
        self.set(stdout=Stream(self.here(f"stdout.{JOB_ID}")), stderr=Stream(self.here(f"stderr.{JOB_ID}")))

    def here(self, place: str) -> str:
        """Relative paths start at the template's directory."""
        path = place.removeprefix("file://")
        return path if is_url(path) else normpath(join(self._home, path))

    def fill(self, text: str) -> str:
        return _REFERENCE.sub(self._value_of, text)

    def _value_of(self, reference: re.Match[str]) -> str:
        name = reference[1]
        if name in _OF_ARRAYS and not self.options.array:
            self.report.warn(f"{reference[0]} is meant for an array; submit with --array 0-N")
        value = _VARIABLES.get(name, self.env.get(name))
        if value is None:
            self.report.warn(f"{reference[0]} stays as written: no shell reads the template")
            return reference[0]
        self._growth += len(value)
        if self._growth > MAX_VALUE_LENGTH:
            raise InvalidError(
                f"the variables add more than {MAX_VALUE_LENGTH:,} characters; repeat them less"
            )
        return value

    def stage(self, source: str, name: str | None = None, executable: bool = False) -> str:
        """Add an input, and return its name in the job's directory."""
        place = self.here(source)
        # All architectures' files are sent.
        if _ARCH in basename(place) and name is None and not is_url(place):
            self.inputs.append(
                Input(without_site_values(place.replace(_ARCH, "*")), is_pattern=True, executable=executable)
            )
            return basename(place) if leaves_directory(place) else place
        name = name_in_directory(name or basename(place))
        self.inputs.append(Input(without_site_values(place), name, executable=executable))
        return name

    def program(self, text: str) -> str:
        path = self.fill(text)
        if path.startswith("/"):
            return path
        listed = [at for at, each in enumerate(self.inputs) if each.name == normpath(path)]
        for at in listed:
            self.inputs[at] = replace(self.inputs[at], executable=True)
        return f"./{normpath(path) if listed else self.stage(path, executable=True)}"

    def split(self, text: str) -> list[str]:
        words = shlex.shlex(text, posix=True)
        words.whitespace_split, words.commenters, words.escape = True, "", ""
        if len(text) > MAX_WORDS_LENGTH:
            raise InvalidError(f"this holds at most {MAX_WORDS_LENGTH:,} characters; pass more in a file")
        try:
            return [self.fill(word) for word in words]
        except ValueError:
            raise InvalidError(
                "a quote is never closed; close it, or put it inside quotes of the other kind"
            ) from None

    def transfers(self, text: str) -> Iterator[tuple[str, str | None]]:
        for entry in LIST_ENTRY.findall(text):
            words = self.split(entry)
            if len(words) > 2 or "" in words:
                raise InvalidError(
                    "write each entry as SOURCE or SOURCE DESTINATION, with commas between entries"
                )
            if words:
                yield words[0], words[1] if len(words) > 1 else None
