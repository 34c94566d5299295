"""What of a directory is sent."""

import os

import pytest

from broker.model.errors import InvalidError
from broker.model.spec import Input, JobSpec
from broker.staging.inputs import scan
from broker.staging.store.manifest import Kind
from broker.staging.user_store import UserStore
from tests.staging.archives import fill


@pytest.fixture
def sent(tmp_path):
    def sent(source=".", *exclude, kinds=(Kind.FILE,)):
        spec = JobSpec((), str(tmp_path), exclude=exclude)
        each = Input(source, is_pattern="*" in source)
        entries = UserStore(str(tmp_path / "broker/state"), "store").scanner().scan(spec, each)
        return sorted(
            each.name for each in entries if each.kind in kinds and ".brokerignore" not in each.name
        )

    return sent


@pytest.mark.parametrize(
    ("source", "rules", "exclude", "expected"),
    [
        (".", "*.log\n!keep.log\nbuild/", (), ["keep.log", "src/a.c"]),
        (".", "/a.log", ("*.o",), ["keep.log", "src/a.c", "src/b.log"]),
        (".", "*.log", ("!a.log", "build"), ["a.log", "src/a.c"]),
        ("src", "src/b.log", (), ["a.c"]),
        ("build", "build/", (), ["a.o"]),
        ("build", "", ("build",), ["a.o"]),
        ("a.log", "*.log", (), [""]),
        ("*.log", "a.*", (), ["keep.log"]),
    ],
)
def test_ignore_rules_follow_gitignore_and_a_named_path_is_always_sent(
    tmp_path, sent, source, rules, exclude, expected
):
    fill(tmp_path, dict.fromkeys(("a.log", "keep.log", "src/a.c", "src/b.log", "build/a.o"), ""))
    fill(tmp_path, {".brokerignore": rules})
    assert sent(source, *exclude) == expected


def test_a_deeper_file_of_rules_wins(tmp_path, sent):
    fill(
        tmp_path, {".brokerignore": "*.x", "d/.brokerignore": "!/a.x", "a.x": "", "d/a.x": "", "d/e/a.x": ""}
    )
    assert (sent(), sent("d"), sent("d/e")) == (["d/a.x"], ["a.x"], [])


@pytest.mark.parametrize("saved", [b"\xef\xbb\xbfa\r\nb\r\n", b"a\rb", b"# note\n\na  \nb"])
def test_an_ignore_file_may_have_a_bom_and_any_line_ends(tmp_path, sent, saved):
    fill(tmp_path, dict.fromkeys("abc", ""))
    (tmp_path / ".brokerignore").write_bytes(saved)
    assert sent() == ["c"]


@pytest.mark.parametrize(
    ("saved", "said"),
    [("a".encode("utf-16"), "is not UTF-8"), (b"a\n!\n", r"brokerignore:2: '!' is not a pattern")],
)
def test_bad_rules_are_refused(tmp_path, sent, saved, said):
    (tmp_path / ".brokerignore").write_bytes(saved)
    with pytest.raises(InvalidError, match=said):
        sent()


def test_brokers_own_files_are_left_out_and_git_is_sent(tmp_path, sent):
    own = [
        *("broker-1.out", "broker-12.3.attempt-2.err", "broker-1.out.before-1", "broker-7.checkpoint/state"),
        *("broker/state/broker.db", "broker/broker.log", "spool/format-2", "spool/inbox/hint"),
        *("d/__pycache__/m.pyc", ".broker-part-x/r"),
    ]
    users = [".git/HEAD", "broker-notes.out", "data.1.txt", "mail/inbox/letter", "x.before-2020"]
    fill(tmp_path, dict.fromkeys(own + users, ""))
    assert sent() == users
    assert sent("broker-7.checkpoint") == ["state"]


def test_a_link_is_sent_as_a_link_only_if_its_target_is_sent_too(tmp_path, sent):
    fill(tmp_path, {"in/run3/r": "", "in/skipped/s": "", "far/f": ""})
    links = {"latest": "run3", "self": ".", "lock": "me@host.1", "out": "../far", "s": "skipped/s"}
    for name, target in (*links.items(), ("absolute", tmp_path / "in/run3/r")):
        os.symlink(target, tmp_path / "in" / name)
    assert sent("in", "skipped/", kinds=[Kind.LINK]) == ["latest", "lock", "self"]
    assert sent("in", "skipped/") == ["absolute", "out/f", "run3/r", "s"]


def test_too_many_files_are_refused(tmp_path, sent, monkeypatch):
    monkeypatch.setattr(scan, "MAX_FILES", 5)
    fill(tmp_path, dict.fromkeys("abcdef", ""))
    with pytest.raises(InvalidError, match="more than 5 files"):
        sent()
