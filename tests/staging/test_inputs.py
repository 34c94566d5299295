"""What a submit makes of a job's inputs and URLs."""

import os

import msgspec
import pytest
from broker.staging.large import LARGE

from broker.model.actions import AttemptSpec
from broker.model.errors import InvalidError
from broker.model.evidence import Place
from broker.model.ids import JobId
from broker.model.indices import Indices
from broker.model.spec import Array, Input, JobSpec, Output, Stream
from broker.staging.inputs import check_inputs
from broker.staging.pack import InputError, Packer
from broker.staging.urls import with_paths, without_passwords


def job(directory, *sources, **fields):
    return JobSpec(command=("true",), directory=str(directory), inputs=tuple(map(Input, sources)), **fields)


@pytest.mark.parametrize(
    ("sources", "said"),
    [
        (["absent"], "does not exist"),
        (["pipe"], "neither a file nor a directory"),
        (["loop"], "a directory that contains it"),
        (["f", "https://example.org/f"], "would both be f"),
        (["gsiftp://me:secret@example.org/f"], "gsiftp is not among file, http"),
        (["file://example.org/f"], "names a host"),
        (["http://me:secret@example.org:port/f"], "not a well-formed URL"),
        (["ftp://me:secret/1@example.org/f"], "not a well-formed URL"),
        (["ftp://me:secret#@example.org/f"], "not a well-formed URL"),
        (["ftp://example.org/f%0D%0ADELE%20g"], "not a well-formed URL"),
        (["http:///f"], "not a well-formed URL"),
        (["http://example.org/"], "names no file"),
        (["http://example.org/%2e%2e"], "names no file"),
        (["site://beta/f"], "names no site; the config has alpha"),
    ],
)
def test_refusals(tmp_path, sources, said):
    (tmp_path / "f").touch()
    os.mkfifo(tmp_path / "pipe")
    (tmp_path / "loop").symlink_to(".")
    with pytest.raises(InvalidError, match=said) as refusal:
        check_inputs(job(tmp_path, *sources), ["alpha"])
    assert "secret" not in str(refusal.value)


def test_every_row_is_checked_and_so_is_a_job_that_waits(tmp_path):
    rows = Array(Indices.of([1, 2]), columns=("to",), rows=(("https://example.org/a",), ("s3://bucket/b",)))
    with pytest.raises(InvalidError, match="s3 is not among"):
        check_inputs(job(tmp_path, array=rows, outputs=(Output("r", "{to}"),), begin=1), [])


@pytest.mark.parametrize("url", ["file:///a%20b", "FILE://localhost/a%20b", "file:/a b"])
def test_a_file_url_is_a_path(url):
    spec = with_paths(job("/", url, outputs=(Output("r", url),), stdout=Stream(url)))
    assert (spec.inputs[0].source, spec.outputs[0].target, spec.stdout.path) == ("/a b",) * 3


@pytest.mark.parametrize("password", ["secret", "p@secret", "secret/x", "a:secret", "my secret", "{word}"])
def test_passwords_are_hidden_wherever_they_stand(password):
    url, plain = f"ftp://me:{password}@example.org/f", "http://example.org:80/a@b"
    spec = JobSpec(
        command=("sh", "-c", "curl ftp://me:secret@example.org/f && echo a@b", plain),
        env={"FROM": url},
        inputs=(Input(url),),
        outputs=(Output("r", url),),
        stdout=Stream(url),
        array=Array(Indices.of([1]), columns=("word",), rows=(("secret" if "{" in password else url,),)),
    )
    shown = without_passwords(spec)
    assert b"secret" not in msgspec.json.encode(shown)
    assert shown.inputs[0].source == "ftp://me:***@example.org/f"
    assert shown.command[2:] == ("curl ftp://me:***@example.org/f && echo a@b", plain)


def test_only_slow_inputs_are_freight(tmp_path):
    (tmp_path / "small").touch()
    (tmp_path / "large").write_bytes(bytes(LARGE))
    assert check_inputs(job(tmp_path, "small"), []) == ()
    [large, server] = check_inputs(job(tmp_path, "small", "large", "http://me:secret@example.org/f"), [])
    assert (large.size, server.key) == (LARGE, "http://example.org")
    assert check_inputs(job("/", str(tmp_path / "large")), []) == (large,)


@pytest.mark.parametrize("size", [10, LARGE])
def test_an_input_that_changes_during_the_upload_fails_only_its_job(tmp_path, size):
    (tmp_path / "f").write_bytes(bytes(size))
    specs = {1: job(tmp_path), 2: job(tmp_path, "f")}
    packer = Packer([AttemptSpec(Place("t", slot), JobId(slot), spec) for slot, spec in specs.items()], {}, 0)
    packer.survey(LARGE, {})
    (tmp_path / "f").write_bytes(b"x" * (size if size == LARGE else 5))
    with pytest.raises(InputError, match="changed while it was being sent") as error:
        list(packer.chunks())
    assert list(error.value.reasons) == [2]
