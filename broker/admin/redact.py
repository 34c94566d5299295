"""Hide the private words in a log or a message, so that a bug report can be published.

No pattern knows every secret that a prelude, a hook or a site may print. So this keeps only what is known to
be harmless: words of our own source and of the system's error messages, and small numbers.
"""

import builtins
import errno
import os
import re
from collections.abc import Iterable, Iterator
from pathlib import Path

HIDDEN = "***"

_PACKAGE = Path(__file__).parents[1]
_QUOTED = re.compile(r"""(?<!\w)(?:'[^']*'|"[^"]*")""")
_WORD = re.compile(r"([(\[`]*)(.*?)([)\]`.,:;?]{0,4})", re.DOTALL)
_FIGURE = re.compile(r"\d{1,3}[dhmsKMGT]?")
_ENTRY = re.compile(r"\d{4}-\d\d-\d\d \d\d:\d\d:\d\d,\d{3} ")
_FRAME = re.compile(r' +File ".*?(\w+/\w+\.py)", (line \d+, in [\w<>]+)')


class Redactor:
    def __init__(self, harmless: Iterable[str]) -> None:
        texts = [
            *(path.read_text() for path in _PACKAGE.rglob("*.py")),
            *map(os.strerror, errno.errorcode),
            *dir(builtins),
            "Traceback (most recent call last)",
        ]
        self._known = {*re.findall(r"[a-z][\w'-]*", " ".join(texts).lower()), *map(str.lower, harmless)}

    def text(self, text: str) -> str:
        """Text in quotes came from outside, so it is hidden even if its words are broker's own."""
        kept = " ".join(map(self._word, _QUOTED.sub(HIDDEN, text).split()))
        return re.sub(r"\*\*\*(?: \*\*\*)+", HIDDEN, kept)

    def log(self, lines: Iterable[str]) -> Iterator[str]:
        for line in lines:
            if entry := _ENTRY.match(line):
                yield entry[0] + self.text(line[entry.end() :])
            elif frame := _FRAME.fullmatch(line):
                yield f"  {frame[1]}, {frame[2]}"
            elif line[:1].strip():  # Indented lines are a traceback's source, and are left out.
                yield self.text(line)

    def _word(self, word: str) -> str:
        match = _WORD.fullmatch(word)
        assert match
        before, core, after = match.groups()
        is_harmless = _FIGURE.fullmatch(core) or all(part in self._known for part in core.lower().split("."))
        return word if is_harmless else f"{before}{HIDDEN}{after}"
