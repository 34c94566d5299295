"""Apply RSL's directory, program, streams and transfers to a job.

GRAM may put a file anywhere at the site. Broker stages files only into the job's directory, so the job itself
copies one that belongs elsewhere.
"""

import re
from posixpath import basename, join, normpath

from msgspec.structs import replace

from broker.formats.draft import Outcome, ignored
from broker.formats.rsl.clauses import Clause, Request
from broker.formats.rsl.substitution import GATEWAY, HOME, SCRATCH
from broker.formats.shell_command import MARK, is_url, name_in_directory, quoted, without_site_values
from broker.model.errors import InvalidError
from broker.model.spec import Fact, Input, Output, Stream, Workplace
from broker.model.validation import leaves_directory

_URL_OPTIONS = re.compile(r"^([^/]+//(?:[^/@]*@)?[^/;]*);[^/]*")
_TERMINAL = (f"{GATEWAY}/dev/stdout", f"{GATEWAY}/dev/stderr")

EVERYTHING = Output("*", is_pattern=True, optional=True)


def directory(job: Request, clause: Clause) -> None:
    path = _without_file_scheme(clause.word())
    if path.startswith(SCRATCH):
        job.set(workdir=without_site_values(path.removeprefix(SCRATCH)).strip("/") or None)
    elif "scratchdir" in job.given:
        raise InvalidError(
            "a job with scratch_dir runs in that directory; write $(SCRATCH_DIRECTORY) or remove one"
        )
    else:
        from_home = f".{path.removeprefix(HOME)}" if path.startswith(HOME) else path
        job.set(workplace=Workplace.SITE_DIR, workdir=normpath(without_site_values(from_home)))


def scratch(job: Request, clause: Clause) -> None:
    clause.word()
    job.set(aliases={"SCRATCH_DIRECTORY": Fact.WORKDIR})


def stage_in(job: Request, clause: Clause) -> None:
    for source, path in clause.lists("(URL file)"):
        name = _inside(job, path)
        if not (_is_remote(source) or _is_beside_submit(job, source)):
            job.before.append(f"cp -R -- {quoted(job, _without_file_scheme(source))} {quoted(job, path)}")
        elif name is not None:
            job.inputs.append(Input(_remote(source), name))
        else:
            job.inputs.append(Input(_remote(source), name := f".stage-in-{len(job.inputs)}"))
            job.before.append(f"mv -- {name} {quoted(job, _without_file_scheme(path))}")


def _is_beside_submit(job: Request, path: str) -> bool:
    """A private directory starts empty, so a relative source can only be where the job is submitted."""
    is_relative = not path.startswith(("/", "file:", MARK))
    return is_relative and job.spec.workplace is Workplace.STAGED and not _is_staged(job, path)


def stage_out(job: Request, clause: Clause) -> None:
    for path, target in clause.lists("(file URL)"):
        name = _inside(job, path)
        if target in _TERMINAL:
            _show_stream(job, name)
        elif not _is_remote(target):
            job.after_run.append(
                f"cp -R -- {quoted(job, name or path)} {quoted(job, _without_file_scheme(target))}"
            )
        else:
            if name is None:
                name = f".stage-out-{len(job.outputs)}"
                job.after_run.append(f"cp -R -- {quoted(job, _without_file_scheme(path))} {name}")
            _send(job, name, _remote(target))


def clean_up(job: Request, clause: Clause) -> Outcome | None:
    leaving = {each.name for each in job.outputs}
    paths = [path for path in clause.words() if _inside(job, path) not in leaving]
    if job.spec.workplace is Workplace.STAGED and job.outputs:
        paths = [path for path in paths if _inside(job, path) is None]
    elif len(paths) < len(clause.words()):
        job.report.warn(
            "files that are staged out stay at the site, since the clean-up comes before they leave"
        )
    if not paths:
        return ignored("the job's directory is removed anyway, unless it is the site's own")
    job.after_run.append(f"rm -f -- {' '.join(quoted(job, _without_file_scheme(path)) for path in paths)}")
    return None


def input_files(job: Request, clause: Clause) -> None:
    for name, source, *_ in _with_options(job, clause, '(name source), with "" for a file of that name here'):
        is_here = not source or re.fullmatch(r"\d+\.\d+", source)  # ARC's client writes size.checksum there.
        job.inputs.append(
            Input(name if is_here else _remote(_without_file_scheme(source)), name_in_directory(name))
        )


def output_files(job: Request, clause: Clause) -> None:
    for name, target, *_ in _with_options(job, clause, '(name URL), with "" to bring it home'):
        if name.startswith("@"):
            raise InvalidError(
                "a list of outputs that the job writes cannot be followed; name a directory instead"
            )
        if name == "/" and not target:
            job.keeps_everything = True
        else:
            _send(job, name_in_directory(name), _remote(_without_file_scheme(target)) if target else None)


def executables(job: Request, clause: Clause) -> None:
    job.executables |= set(map(name_in_directory, clause.words()))


def mark_executables(job: Request) -> None:
    """An executable that no transfer brings is sent from the submit directory."""
    listed = {each.name for each in job.inputs}
    job.inputs = [replace(each, executable=each.name in job.executables) for each in job.inputs]
    job.inputs += [Input(name, name, executable=True) for name in sorted(job.executables - listed)]


def executable(job: Request, clause: Clause) -> None:
    path = _without_file_scheme(clause.word())
    name = _inside(job, path)
    if is_url(path):
        name = basename(without_site_values(path).partition("?")[0]) or "program"
        job.inputs.append(Input(_remote(path), name))
    if job.is_xrsl and path.startswith("$"):
        raise InvalidError(
            "variables of a runtime environment are not expanded; run the program from a script"
        )
    if name is None or (path.startswith(("/", MARK)) and not _is_staged(job, name)):
        job.program = path
        return
    job.program = f"./{name}"
    if _is_staged(job, name) or job.spec.workplace is Workplace.STAGED:
        job.executables.add(name)


def stdin(job: Request, clause: Clause) -> None:
    path = _without_file_scheme(clause.word())
    if is_url(path) and not path.startswith(GATEWAY):
        job.inputs.append(Input(_remote(path), ".stdin"))
        path = ".stdin"
    stream = _stream(job, path)
    job.set(stdin=replace(stream, at_site=True) if _is_staged(job, stream.path) else stream)


def stream(job: Request, clause: Clause) -> None:
    """GRAM lets a stream have several destinations. The job writes one file, which is sent to the others."""
    is_listed = bool(clause.values) and isinstance(clause.values[0], list)
    given = [each[0] for each in clause.lists("(destination)", 1, 2)] if is_listed else [clause.word()]
    places = [_without_file_scheme(each) for each in dict.fromkeys(given) if each not in _TERMINAL]
    remote, local = [each for each in places if is_url(each)], [each for each in places if not is_url(each)]
    if len(local) > 1 or (local and remote and _inside(job, local[0]) is None):
        raise InvalidError(
            "the stream can go to one file in the job's directory, and to URLs; name fewer places"
        )
    if len(places) == 1 and (local or remote[0].startswith(GATEWAY)):
        job.set(**{clause.key: _stream(job, places[0])})
    elif places:
        name = (_inside(job, local[0]) if local else None) or f".{clause.key}"
        job.set(**{clause.key: Stream(name, at_site=True)})
        job.outputs += [Output(name, _remote(each)) for each in remote]


def _stream(job: Request, path: str) -> Stream:
    if path.startswith(GATEWAY):
        return Stream(_remote(path))
    name = _inside(job, path)
    if name is None:
        return Stream(
            without_site_values(f"~{path.removeprefix(HOME)}" if path.startswith(HOME) else path),
            at_site=True,
        )
    return Stream(name, at_site=job.spec.workplace is not Workplace.STAGED)


def _streams_named(job: Request, name: str | None) -> dict[str, Stream]:
    streams = {"stdout": job.spec.stdout, "stderr": job.spec.stderr}
    return {field: each for field, each in streams.items() if each and each.path == name}


def _send(job: Request, name: str, target: str | None) -> None:
    streams = _streams_named(job, name)
    if target is None and streams and job.spec.workplace is Workplace.STAGED:
        return  # The file is already fetched as the stream.
    job.set(**{field: replace(each, at_site=True) for field, each in streams.items()})
    if target and target.endswith("/") and not job.is_xrsl:
        target = join(target, basename(name))
    job.outputs.append(Output(name, target))


def _show_stream(job: Request, name: str | None) -> None:
    """A stream that is sent to the submitter's terminal becomes the job's ordinary log."""
    streams = _streams_named(job, name)
    if not streams:
        raise InvalidError(
            "only the file of stdout or stderr can go to the terminal; name a file to send it to"
        )
    job.set(**dict.fromkeys(streams))


def _with_options(job: Request, clause: Clause, form: str) -> list[list[str]]:
    entries = clause.lists(form, 2, 32)
    if any(len(entry) > 2 or _URL_OPTIONS.match(entry[1]) for entry in entries):
        job.report.warn("the options of a transfer, such as cache=no, have no effect")
    return [[without_site_values(word) for word in entry] for entry in entries]


def _is_staged(job: Request, name: str) -> bool:
    return any(each.name == name for each in job.inputs)


def _inside(job: Request, path: str) -> str | None:
    """Return the path relative to the job's directory, or None if it lies elsewhere."""
    path, workdir = _without_file_scheme(path), job.spec.workdir or "."
    root = normpath(join(SCRATCH if job.spec.workplace is Workplace.STAGED else HOME, workdir))
    if not path or is_url(path):
        return None
    name = normpath(path).removeprefix(f"{root}/")
    return None if MARK in name or leaves_directory(name) else name


def _without_file_scheme(path: str) -> str:
    return re.sub(r"^file:(?://(?:localhost)?)?", "", path)


def _is_remote(place: str) -> bool:
    return is_url(_without_file_scheme(place))


def _remote(url: str) -> str:
    """Convert a source or target to the model's form: a URL, or a path at the gateway."""
    return _URL_OPTIONS.sub(r"\1", without_site_values(url)).removeprefix(GATEWAY)
