"""Find the modules that a shell script loads, without running it.

A wrong answer would keep a job from a site that could run it, so the search ends at the first command after
which other modules may be available.
"""

import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from broker.model.resources import OPTIONAL
from broker.model.spec import JobSpec

_SHELLS = frozenset({"sh", "bash", "dash", "ksh", "zsh", "csh", "tcsh"})
_MOST_CHARACTERS, _MOST_LOADS = 256 * 1024, 100

_TOKEN = re.compile(
    r"""(?:[ \t\r\xa0]|\\\r?\n)++ | \#[^\n]*+
      | (?P<heredoc><<-?+(?!<)[ \t]*+[^\s;&|<>()]++)
      | (?P<redirection>(?:\d*+[<>]++[&|]?+|&>++)[ \t]*+)
      | (?P<operator>&&|\|\||[;&|()\n])
      | (?P<word>(?:'[^']*+'|"(?:\\.|[^"\\])*+"|`[^`]*+`|\$\{[^{}]*+\}|\\.|[^\s;&|<>()'"`\\])++)""",
    re.VERBOSE | re.DOTALL,
)
_NAME = re.compile(r"\w[\w.+/@:,-]*", re.ASCII)
_ASSIGNMENT = re.compile(r"\w+\+?=")
_BLOCK_ENDS = {
    **dict.fromkeys(("for", "select", "while", "until"), ("done", "end")),
    "if": ("fi", "endif"),
    "case": ("esac",),
    "foreach": ("end",),
    "switch": ("endsw",),
    "{": ("}",),
    "(": (")",),
}
_PREFIXES = frozenset({"then", "else", "elif", "do", "!", "time", "command", "builtin", "function"})
# After these, the script may see other modules, or may not go on at all.
_OPAQUE = frozenset({"source", ".", "eval", "alias", "trap", "return", "goto", "modulecmd"})
_SETTINGS = re.compile(r"MODULEPATH|MODULERC|LMOD_|MODULES_")
_LOADS = frozenset({"load", "add"})
_MAY_LOAD = frozenset({"try-load", "try-add", "load-any", "add-any", "swap", "switch", "sw"})
_HARMLESS = frozenset(
    {"purge", "unload", "rm", "del", "list", "li", "avail", "av", "show", "display", "whatis", "help"}
    | {"spider", "keyword", "key", "is-loaded", "is-avail", "save", "s", "savelist", "overview", "ov"}
)
# `ml NAME` loads a module, unless NAME is one of Lmod's commands.
_OTHER_COMMANDS = frozenset(
    {"use", "unuse", "restore", "r", "reset", "update", "refresh", "reload", "source", "describe", "disable"}
    | {"mcc", "sl", "category", "cat", "tablelist", "lo", "try", "unlo", "delete", "remove", "erase"}
)
_QUIET = frozenset({"-q", "--quiet", "-s", "--silent", "--ignore-cache", "--ignore_cache"})


class Load(NamedTuple):
    line: int
    name: str  # The name ends with `OPTIONAL` if the script may run without this module.


class _Command(NamedTuple):
    line: int
    words: list[str]
    is_certain: bool  # The command always runs, and the script has no plan for its failure.


def is_shell(interpreter: Sequence[str]) -> bool:
    return any(word.rpartition("/")[2] in _SHELLS for word in interpreter)


def sets_up_modules(spec: JobSpec) -> bool:
    """Such a job may see other modules than a login does."""
    in_container = bool(spec.environment and spec.environment.kind == "container")
    return in_container or any(name == "BASH_ENV" or _SETTINGS.match(name) for name in spec.env)


def module_loads(script: str) -> list[Load]:
    """Return the loads in their order, up to the last one that the script cannot do without."""
    loads: list[Load] = []
    if re.search(r"\b(module|ml)[ \t\xa0]", script):
        for command in _commands(script):
            if (names := _loaded_by(command)) is None or len(loads) + len(names) > _MOST_LOADS:
                break
            loads += (Load(command.line, name) for name in names)
    while loads and loads[-1].name.endswith(OPTIONAL):
        loads.pop()
    return loads


def _loaded_by(command: _Command) -> list[str] | None:
    """Return None if nothing is known about the modules from here on."""
    if any(map(_SETTINGS.search, command.words)):
        return None
    words = [re.sub(r"""["'\\]""", "", word) for word in command.words]
    while words and _ASSIGNMENT.match(words[0]):
        words.pop(0)
    program, *arguments = words or [""]
    if program in ("module", "ml"):
        return _modules_in(program, arguments, command.is_certain)
    is_failure = bool(arguments) and re.fullmatch(r"[1-9]\d*|\$\?", arguments[0])
    may_end = (program == "exit" and not is_failure) or (program == "exec" and arguments)
    return None if may_end or program in _OPAQUE or program.startswith(("$", "`")) else []


def _modules_in(program: str, arguments: list[str], is_certain: bool) -> list[str] | None:
    options = {word for word in arguments if word.startswith("-")}
    names = [word for word in arguments if word not in options]
    if not names:
        return [] if arguments else None  # The script may be defining a function of this name.
    is_short = program == "ml" and names[0] not in _LOADS | _MAY_LOAD | _HARMLESS | _OTHER_COMMANDS
    action = "load" if is_short else names.pop(0)
    if action in _HARMLESS:
        return []
    if action not in _LOADS | _MAY_LOAD:
        return None
    is_needed = is_certain and action in _LOADS and options <= _QUIET
    loads = []
    for name in names:
        if name.startswith(("+", "~")) or "=" in name:  # Environment Modules 5 writes variants like this.
            if name.startswith("~/"):
                return None
        elif not (known := _NAME.match(name)):
            return None
        else:
            loads.append(known[0] if is_needed and known[0] == name else known[0] + OPTIONAL)
    return loads


def _commands(script: str) -> Iterator[_Command]:
    """Yield each simple command. One is held back, since the next may look at its status."""
    held: _Command | None = None
    for command in _simple_commands(script):
        if held:
            is_tested = any(re.search(r"\$(\?|status\b)", word) for word in command.words)
            yield held._replace(is_certain=False) if is_tested else held
        held = command
    if held:
        yield held


def _simple_commands(script: str) -> Iterator[_Command]:
    blocks: list[str] = []
    words: list[str] = []
    start, is_certain, is_target, before = 1, True, False, "\n"
    for line, kind, text in _tokens(script):
        if kind == "redirection":
            is_target, is_certain = True, False  # A script that hides a load's errors may expect them.
        elif kind == "operator" or text == "{":
            if words:
                stands_alone = not blocks and before in (";", "\n") and text in (";", "\n")
                yield _Command(start, words, is_certain and stands_alone)
            _follow_blocks(blocks, text)
            if words or text != "\n" or before not in ("&&", "||", "|"):
                before = text
            words, is_certain, is_target = [], True, False
        elif is_target:
            is_target = False
        elif not words and before == ")" and text not in _BLOCK_ENDS:
            words.append(text)  # After `$(...)`, a word such as `done` closes nothing.
        elif not words and (text in _PREFIXES or _follow_blocks(blocks, text)):
            is_certain = False
        else:
            start = start if words else line
            words.append(text)


def _follow_blocks(blocks: list[str], word: str) -> bool:
    """Return whether the word opens or closes a block."""
    if word in _BLOCK_ENDS:
        blocks.append(word)
    elif blocks and word in _BLOCK_ENDS[blocks[-1]]:
        blocks.pop()
    else:
        return False
    return True


def _tokens(script: str) -> Iterator[tuple[int, str, str]]:
    """Yield the line, kind and text of each token. Here-documents are skipped, and a stray quote ends it."""
    text = script[:_MOST_CHARACTERS] if len(script) > _MOST_CHARACTERS else f"{script}\n"
    at, line = 0, 1
    delimiters: list[str] = []
    while match := _TOKEN.match(text, at):
        end = match.end()
        if match.lastgroup == "heredoc":
            delimiters.append(re.sub(r"""^<<-?\s*|["'\\]""", "", match[0]))
        elif match.lastgroup:
            yield line, match.lastgroup, match[0]
        while match[0] == "\n" and delimiters:
            closing = re.compile(rf"^\t*{re.escape(delimiters.pop(0))}\r?\n", re.MULTILINE).search(text, end)
            end = closing.end() if closing else len(text)
        at, line = end, line + text.count("\n", at, end)
