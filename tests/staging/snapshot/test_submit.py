"""What a submit makes of a job's inputs and URLs."""

import os

import msgspec
import pytest

from broker.model.errors import InvalidError
from broker.model.indices import Indices
from broker.model.resources import Needs
from broker.model.spec import Array, Input, JobSpec, Output, Stream
from broker.model.views import SnapshotProgress
from broker.staging.redaction import without_passwords
from broker.staging.snapshot.submit import InputCollector
from broker.staging.store.site_packs import LARGE
from broker.staging.urls import with_paths
from broker.staging.user_store import UserStore


def check_inputs(spec, sites):
    """Returns the freight."""
    return InputCollector(UserStore("/nonexistent", "store"), sites, SnapshotProgress()).of(spec)[1]


def job(directory, *sources, **fields):
    return JobSpec(command=("true",), directory=str(directory), inputs=tuple(map(Input, sources)), **fields)


@pytest.mark.parametrize(
    ("sources", "said"),
    [
        (["absent"], "does not exist"),
        (["pipe"], "neither a file nor a directory"),
        (["d"], "a directory that contains it"),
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
def test_a_submit_with_a_bad_input_or_url_is_refused(tmp_path, sources, said):
    (tmp_path / "f").touch()
    os.mkfifo(tmp_path / "pipe")
    (tmp_path / "d").mkdir()
    (tmp_path / "d/loop").symlink_to("..")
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


def test_only_inputs_that_are_slow_to_send_count_as_large(tmp_path):
    (tmp_path / "small").touch()
    (tmp_path / "large").write_bytes(bytes(LARGE))
    assert check_inputs(job(tmp_path, "small"), []) == ()
    [large, server] = check_inputs(job(tmp_path, "small", "large", "http://me:secret@example.org/f"), [])
    assert (large.size, server.key) == (LARGE, "http://example.org")
    assert check_inputs(job("/", str(tmp_path / "large")), []) == (large,)
    assert check_inputs(job(tmp_path, "large", needs=Needs(pack=True)), []) == ()


@pytest.mark.parametrize(
    ("fields", "cell", "said"),
    [
        ({"inputs": (Input("data/{x}"),)}, "", "row 1: the column x is empty"),
        ({"inputs": (Input("{x}/"),)}, " ", "row 1: the column x is empty"),
        ({"outputs": (Output("{x}"),)}, "", "row 1: the column x is empty"),
        ({"out_dir": "runs/{x}"}, "", "row 1: the column x is empty"),
        ({"out_dir": "runs/{x}"}, "../../y", "row 1: --out-dir would be"),
        ({"out_dir": "{x}"}, "/etc", "row 1: --out-dir would be"),
        ({"outputs": (Output("{x}"),)}, "../../2/work/y", "row 1: the output .* leaves"),
    ],
)
def test_a_cell_cannot_turn_a_path_into_another(tmp_path, fields, cell, said):
    (tmp_path / "data").mkdir()
    array = Array(Indices.of([1]), columns=("x",), rows=((cell,),))
    with pytest.raises(InvalidError, match=said):
        check_inputs(JobSpec(("true",), str(tmp_path), array=array, **fields), [])
