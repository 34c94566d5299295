"""The rules that leave files out of an input: `--exclude`, `.brokerignore`, and broker's own names."""

import os
import re
from collections.abc import Collection, Iterable
from typing import NamedTuple, Self

from pathspec import GitIgnoreSpec

from broker.model.errors import InvalidError
from broker.model.views import REMOTE_DIRECTORY

IGNORE_FILE = ".brokerignore"
PART_PREFIX = ".broker-part-"  # Results wait in such directories for their real names.

_LOG_OR_CHECKPOINT = re.compile(r"broker-\d[\d.-]*(attempt-\d+\.)?(out|err|checkpoint)(\.before-[\d.-]+)?")
_PARTIAL_COPY = re.compile(r"broker-\d[\d.]*\.partial-\d+")  # `broker fetch` makes these of running jobs.
_SPOOL_FORMAT = re.compile(r"format-\d+")


def is_never_sent(name: str) -> bool:
    return name in ("__pycache__", REMOTE_DIRECTORY) or name.startswith(PART_PREFIX)


def is_partial_copy(name: str) -> bool:
    return name.startswith("broker-") and bool(_PARTIAL_COPY.fullmatch(name))


def is_log_or_checkpoint(name: str) -> bool:
    return name.startswith("broker-") and bool(_LOG_OR_CHECKPOINT.fullmatch(name))


def is_spool(names: Collection[str]) -> bool:
    """Tell whether these names are a spool's. A copy of its tickets could start a job again."""
    return "inbox" in names and any(map(_SPOOL_FORMAT.fullmatch, names))


class _Patterns(NamedTuple):
    prefix: str  # the directory that they apply in, with its slash
    spec: GitIgnoreSpec


class IgnoreRules(NamedTuple):
    """Names are relative to the job's directory. Options win over files, and deeper files over others."""

    options: tuple[_Patterns, ...] = ()
    files: tuple[_Patterns, ...] = ()

    @classmethod
    def of(cls, exclude: Iterable[str]) -> Self:
        lines = {f"--exclude {pattern!r}": pattern for pattern in exclude}
        return cls((_Patterns("", _compile(lines)),) if lines else ())

    def with_file_in(self, directory: str, name: str) -> Self:
        """Add the `.brokerignore` of a directory, which the job knows as `name`."""
        path = os.path.join(directory, IGNORE_FILE)
        try:
            with open(path, encoding="utf-8-sig") as file:
                lines = {f"{path}:{number}": line.rstrip("\n") for number, line in enumerate(file, 1)}
        except (FileNotFoundError, NotADirectoryError):
            return self
        except UnicodeDecodeError:
            raise InvalidError(f"{path} is not UTF-8 text; save it as that") from None
        except OSError as error:
            raise InvalidError(f"{path} cannot be read ({error.strerror}); check it") from None
        patterns = _Patterns("" if name == "." else f"{name}/", _compile(lines))
        return self._replace(files=(patterns, *self.files))

    def sparing(self, directory: str) -> Self:
        """Drop the patterns that match a directory, because one that the user names is always sent."""

        def spared(patterns: _Patterns) -> _Patterns:
            name = f"{directory}/".removeprefix(patterns.prefix)
            kept = [each for each in patterns.spec.patterns if not (each.include and each.match_file(name))]
            return patterns._replace(spec=GitIgnoreSpec(kept))

        return type(self)(tuple(map(spared, self.options)), tuple(map(spared, self.files)))

    def excludes(self, name: str, *, is_directory: bool) -> bool:
        for prefix, spec in self.options + self.files:
            verdict = spec.check_file(name.removeprefix(prefix) + "/" * is_directory).include
            if verdict is not None:
                return verdict
        return False


def _compile(lines: dict[str, str]) -> GitIgnoreSpec:
    """The keys of `lines` say where each pattern was written, for the error message."""
    for place, line in lines.items():
        try:
            GitIgnoreSpec.from_lines([line])
        except (ValueError, re.error):
            raise InvalidError(f"{place}: {line!r} is not a pattern of gitignore's; correct it") from None
    return GitIgnoreSpec.from_lines(lines.values())
