"""Add a job's program to its inputs, if the program is a file on this machine."""

import codecs
import os
import re

from msgspec.structs import replace

from broker.cli.output import warn
from broker.formats.reading import MAX_FILE_BYTES
from broker.model.errors import InvalidError
from broker.model.spec import Input, JobSpec, Workplace
from broker.model.validation import leaves_directory

_INTERPRETERS = {".py": "python3", ".r": "Rscript", ".pl": "perl", ".jl": "julia", ".rb": "ruby"}
_DIRECTIVE = re.compile(rb"^#(SBATCH|PBS|BSUB|\$)[ \t]+-", re.MULTILINE)
_SHELL_SUFFIXES = (".sh", ".bash", ".job", ".slurm", ".sbatch", ".pbs", ".sge", ".lsf")


def is_plain_python(path: str) -> bool:
    """Tell whether the file is a Python script without a scheduler's directives."""
    return path.endswith(".py") and os.path.isfile(path) and not _DIRECTIVE.search(_head(path))


def check_is_program(path: str) -> None:
    """Refuse a file that would only fail at the site, after its wait in the queue."""
    if not os.path.isfile(path):
        raise InvalidError(f"{path} is neither a job description nor a regular file; save it to one")
    head = _head(path).removeprefix(codecs.BOM_UTF8)
    suffix = os.path.splitext(path)[1].lower()
    if head.startswith((b"#!", b"\x7fELF")):
        return
    if not head:
        raise InvalidError(f"{path} is empty; there is nothing to run")
    if interpreter := _INTERPRETERS.get(suffix):
        raise InvalidError(
            f"{path} has no #! line; start it with `#!/usr/bin/env {interpreter}`, "
            f"or write `--in {path} -- {interpreter} {path}`"
        )
    if suffix not in _SHELL_SUFFIXES and not os.access(path, os.X_OK):
        raise InvalidError(
            f"{path} is neither a job description in a known format nor a program; "
            "if it is a script, start it with a line such as #!/bin/sh"
        )


def with_local_program(spec: JobSpec, *, is_file: bool) -> JobSpec:
    """Send the program with the job, if it was given as FILE or is a relative path to a file here."""
    path = spec.command[0]
    if not is_file and not _is_local(spec):
        return spec
    spec = _with_modules(spec, path)
    needs_no_shebang = bool(spec.environment) and path.endswith(".py")
    if not needs_no_shebang:
        check_is_program(path)
    if not is_file and _DIRECTIVE.search(_head(path)):
        warn(f"the directives in {path} are not read when it comes after --; name it before the --")
    if spec.workplace is Workplace.IN_PLACE:
        if not needs_no_shebang:
            _check_runs_as_it_is(path)
        return replace(spec, command=(path if "/" in path else f"./{path}", *spec.command[1:]))
    name = os.path.basename(path) if leaves_directory(path) else os.path.normpath(path)
    text = _with_unix_lines(path)
    program = Input(path if text is None else None, name, text, executable=True, text_from=text and path)
    others = (each for each in spec.inputs if os.path.normpath(each.source or "") != os.path.normpath(path))
    return replace(spec, command=(f"./{name}", *spec.command[1:]), inputs=(*others, program))


def _with_modules(spec: JobSpec, path: str) -> JobSpec:
    first = _head(path).removeprefix(codecs.BOM_UTF8).partition(b"\n")[0].decode(errors="replace")
    if not first.startswith("#!") and not path.lower().endswith(_SHELL_SUFFIXES):
        return spec
    from broker.formats.module_loads import is_shell, module_loads, sets_up_modules

    if (first.startswith("#!") and not is_shell(first[2:].split())) or sets_up_modules(spec):
        return spec
    with open(path, encoding="utf-8-sig", errors="replace") as script:
        modules = tuple(load.name for load in module_loads(script.read(MAX_FILE_BYTES)))
    return replace(spec, needs=replace(spec.needs, modules=modules))


def _is_local(spec: JobSpec) -> bool:
    path = spec.command[0]
    if os.path.isabs(path) or spec.workplace is Workplace.SITE_DIR:
        return False
    if "/" not in path:  # A file called `test` or `make` must not hide the program on the PATH.
        return os.path.isfile(path) and not any(
            os.path.isabs(each) and os.access(os.path.join(each, path), os.X_OK)
            for each in os.get_exec_path()
        )
    if os.path.isfile(path):
        return True
    if spec.inputs or spec.after or "{" in path:  # The file may exist by the time that the job starts.
        return False
    raise InvalidError(
        f"{path}: there is no such file here; for a program at the site, give its absolute path or --site-dir"
    )


def _check_runs_as_it_is(path: str) -> None:
    if not os.access(path, os.X_OK):
        raise InvalidError(f"{path} is not executable, and --in-place runs it as it is; chmod +x it")
    if _with_unix_lines(path) is not None:
        raise InvalidError(f"{path} was saved for Windows, and --in-place runs it as it is; dos2unix it")


def _with_unix_lines(path: str) -> str | None:
    """Convert a script with CRLF line ends or a BOM, which no kernel starts. Return None for other files."""
    head = _head(path)
    if b"\0" in head or not (head.startswith(codecs.BOM_UTF8) or head.partition(b"\n")[0].endswith(b"\r")):
        return None
    try:
        if os.path.getsize(path) <= MAX_FILE_BYTES:
            with open(path, encoding="utf-8-sig") as script:
                return script.read()
    except UnicodeDecodeError:
        pass
    raise InvalidError(f"{path} has Windows line ends, and is too large or not UTF-8 text; dos2unix it")


def _head(path: str) -> bytes:
    try:
        with open(path, "rb") as file:
            return file.read(4096)
    except OSError as error:
        raise InvalidError(f"{path}: cannot read it: {error.strerror}") from None
