"""Our parse against those of libglobus-rsl and ARC, which setup.sh installs."""

import json
import random
import re
import subprocess
from pathlib import Path

import pytest

from broker.formats.draft import TextReport
from broker.formats.rsl.substitution import Substituter, outermost_scope
from broker.formats.rsl.syntax import Group, parse
from broker.model.errors import InvalidError
from tests.formats.text_formats import CORPUS, SAMPLES, needs_corpus


def by_references(texts):
    program = ["/usr/bin/python3", Path(__file__).with_name("rsl_references.py")]
    result = subprocess.run(program, input=json.dumps(texts), capture_output=True, text=True, check=False)
    assert result.returncode == 0, f"has tests/formats/setup.sh been run?\n{result.stderr}"
    return json.loads(result.stdout)


def by_us(text):
    substituter = Substituter(TextReport("job"))

    def tree_of(node, scope):
        if isinstance(node, Group):
            scopes = [scope.new_child() if node.operator == "+" else scope for _ in node.members]
            return [node.operator, list(map(tree_of, node.members, scopes))]
        if node.key == "rslsubstitution":
            substituter.define(node, scope)
        return [node.operator, node.key, substituter.fill(node.values, scope)]

    try:
        return tree_of(parse(text, "job"), outermost_scope())
    except InvalidError:
        return None


def as_arc_shows(tree):
    if tree[0] == "+":
        return [job for member in tree[1] for job in as_arc_shows(member)]
    values = {member[1]: member[2] for member in tree[1] if len(member) == 3}
    return [{key: values.get(key, []) for key in ("executable", "arguments", "environment")}]


def compare(texts):
    """Where the two agree on all that ARC shows, our whole tree must be that of Globus. Gives how often."""
    read = refused = 0
    for text, theirs in zip(texts, by_references(texts), strict=True):
        if theirs["globus"] and as_arc_shows(theirs["globus"]) == theirs["arc"]:
            assert by_us(text) == theirs["globus"], text
            read += 1
        elif theirs == {"globus": None, "arc": None} and by_us(text) is None:
            refused += 1
    return read, refused


@pytest.mark.lab
def test_samples():
    assert compare(
        [(SAMPLES / "arc.xrsl").read_text(), "+(&(executable=a))(&(executable=b)(arguments=1 ''))"]
    ) == (2, 0)


@pytest.mark.lab
def test_what_both_refuse_we_refuse():
    clauses = [
        "(arguments=a",
        '(arguments="a)',
        "(arguments)",
        "(=a)",
        "(arguments=a #)",
        "(arguments=a))",
        "()",
    ]
    assert compare([f"&(executable=a){clause}" for clause in clauses]) == (0, len(clauses))


@pytest.mark.lab
def test_random_values():
    chance = random.Random(3)
    simple = [
        "a",
        "/b-1.c",
        '"q r"',
        '"x""y"',
        "'it''s'",
        '""',
        '^*a"b*',
        "$(A)",
        "$(B)",
        "'$(A)'",
        '"(*"',
        "a\\b",
    ]
    gaps = [" ", " ", "\n", "#", " # ", "", " (* c *) "]

    def values():
        return "".join(chance.choice(simple) + chance.choice(gaps) for _ in range(chance.randint(0, 3))) + "z"

    start = '&(rsl_substitution=(A one)(B $(A)#" two"))(executable=x)'
    read, _ = compare([f"{start}(arguments={values()})" for _ in range(1000)])
    assert read > 500


# CI fails a skipped test of the lab, but the project has to pass without the corpus.
@(pytest.mark.lab if CORPUS.is_dir() else needs_corpus)
def test_corpus():
    """The variables that a job manager or a test harness would define are defined first."""

    def with_definitions(text):
        names = sorted(set(re.findall(r"\$\(((?:GLOBUS|TEST_|HOME|LOGNAME|SCRATCH)\w*)\)", text)))
        definitions = "".join(f"({name} /{name.lower()})" for name in names)
        return text.replace("&", f"&(rsl_substitution={definitions})", 1) if names else text

    texts = [with_definitions(path.read_text()) for path in sorted((CORPUS / "rsl").glob("*/*"))]
    assert compare(texts) == (128, 1)
