"""Fill in RSL's variables within a budget, because thirty doublings of a word would make a gigabyte."""

from collections import ChainMap

from broker.formats.draft import TextReport
from broker.formats.rsl.syntax import Relation, Text, Value, Variable
from broker.formats.shell_command import at_site
from broker.model.errors import InvalidError
from broker.model.placeholders import JOB_ID

MAX_EXPANSION = 32 * 1024 * 1024

HOME, SCRATCH = at_site("$HOME"), at_site("$BROKER_WORKDIR")
GATEWAY = "gateway://"  # This starts a path at the gateway, as the URL of globusrun's file server did.

_PREDEFINED = {
    "HOME": HOME,
    "LOGNAME": at_site("$(id -un)"),
    "SCRATCH_DIRECTORY": SCRATCH,
    "GLOBUSRUN_GASS_URL": GATEWAY,
    "GLOBUS_GRAM_JOB_ID": JOB_ID,
    "GLOBUS_GRAM_JOB_CONTACT": JOB_ID,
    "GLOBUS_GATEKEEPER_HOST": at_site("$BROKER_SITE"),
    "GLOBUS_HOST_CPUTYPE": at_site("$(uname -m)"),
    "GLOBUS_HOST_OSNAME": at_site("$(uname -s)"),
    "GLOBUS_HOST_OSVERSION": at_site("$(uname -r)"),
    "GLOBUS_CACHED_STDOUT": at_site("$BROKER_STDOUT"),
    "GLOBUS_CACHED_STDERR": at_site("$BROKER_STDERR"),
    "GLOBUS_LOCATION": at_site("${GLOBUS_LOCATION:-/usr}"),
}
_OF_GLOBUS_ITSELF = {
    *("GLOBUS_ID", "GLOBUS_HOST_MANUFACTURER", "GLOBUS_GATEKEEPER_PORT", "GLOBUS_GATEKEEPER_SUBJECT"),
    *("GLOBUS_CONDOR_OS", "GLOBUS_CONDOR_ARCH"),
}

Item = str | list["Item"]
Scope = ChainMap[str, str]


def outermost_scope() -> Scope:
    return ChainMap({}, _PREDEFINED)


class Substituter:
    def __init__(self, report: TextReport) -> None:
        self._report = report
        self._left = MAX_EXPANSION

    def spend(self, characters: int) -> None:
        self._left -= characters
        if self._left < 0:
            raise InvalidError(f"the file expands to more than {MAX_EXPANSION:,} characters; repeat less")

    def define(self, relation: Relation, scope: Scope) -> None:
        for pair in relation.values:
            texts = [each for each in pair if isinstance(each, Text)] if isinstance(pair, list) else []
            if (
                len(texts) < 2
                or len(texts) != len(pair)
                or not all(text.touches_next for text in texts[1:-1])
            ):
                raise InvalidError(
                    "write each definition as (NAME value), with quotes around a value with spaces"
                )
            name, *pieces = (self._text(text, scope) for text in texts)
            if len(pieces) > 1:
                self._report.warn(
                    f"the pieces of {name} are joined; strictly, quoted text needs a # for that"
                )
            scope[name] = "".join(pieces)

    def fill(self, values: list[Value], scope: Scope) -> list[Item]:
        return [
            self._text(each, scope) if isinstance(each, Text) else self.fill(each, scope) for each in values
        ]

    def _text(self, text: Text, scope: Scope) -> str:
        parts = [part if isinstance(part, str) else self._variable(part, scope) for part in text.parts]
        self.spend(sum(map(len, parts)))
        return "".join(parts)

    def _variable(self, variable: Variable, scope: Scope) -> str:
        words = [self._text(each, scope) for each in variable.values if isinstance(each, Text)]
        if len(words) != len(variable.values) or len(words) not in (1, 2):
            raise InvalidError("write a variable as $(NAME) or $(NAME default)")
        name, *default = words
        if name in scope:
            return scope[name]
        if default:
            return default[0]
        if name in _OF_GLOBUS_ITSELF:
            self._report.warn(f"$({name}) describes a Globus service, so is empty unless the site sets it")
            return at_site(f"${{{name}-}}")
        raise InvalidError(
            f"$({name}) is not defined; add (rsl_substitution=({name} value)) before this line"
        )
