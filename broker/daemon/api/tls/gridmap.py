"""Read a grid-mapfile. Each line has a distinguished name in slash form, and then accounts."""

import codecs
import re

from broker.model.errors import InvalidError

_LINE = re.compile(rb'(?:"(?P<quoted>(?:[^"\\]|\\.)+)"|(?P<bare>(?:[^"\s\\]|\\.)+))\s+(?P<accounts>\w[^"]*)')
_ESCAPE = re.compile(rb"\\(?:x([0-9A-Fa-f]{2})|(.))")


class Gridmap:
    def __init__(self, data: bytes, path: str) -> None:
        self._accounts: dict[bytes, str] = {}
        self.faults: list[InvalidError] = []  # One bad line must not lock everyone out.
        for number, text in enumerate(data.removeprefix(codecs.BOM_UTF8).splitlines(), 1):
            if line := None if text.lstrip().startswith(b"#") else text.strip():
                if found := _LINE.fullmatch(line):
                    name = _ESCAPE.sub(_unescaped, found["quoted"] or found["bare"])
                    first = found["accounts"].partition(b",")[0].strip()
                    self._accounts.setdefault(_comparable(name), first.decode(errors="replace"))
                else:
                    fix = 'write "/O=Example/CN=Some Name" account (there are no pool accounts)'
                    self.faults.append(InvalidError(f"{path}:{number}: this line maps nobody; {fix}"))

    def account_of(self, name: str) -> str | None:
        return self._accounts.get(_comparable(name.encode()))


def _unescaped(escape: re.Match[bytes]) -> bytes:
    return bytes([int(escape[1], 16)]) if escape[1] else escape[2]


def _comparable(name: bytes) -> bytes:
    return re.sub(rb"/(e|email)=", b"/emailaddress=", name.lower()).replace(b"/userid=", b"/uid=")
