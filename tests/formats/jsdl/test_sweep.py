import random

import pytest

from tests.formats.jsdl_documents import (
    document,
    exact,
    expanded,
    job,
    posix,
    read,
    refusal,
    staging,
)

FIRST, SECOND = "//p:Argument[1]", "//p:Argument[2]"
ECHO = posix('<p:Argument>a-b-c</p:Argument><p:Argument>{index}</p:Argument><p:Environment name="A"/>')


def values(*texts):
    return f"<f:Values>{''.join(f'<f:Value>{text}</f:Value>' for text in texts)}</f:Values>"


def loop(start, end, step=None, skip=(), kind="Integer"):
    exceptions = "".join(f"<f:Exception>{each}</f:Exception>" for each in skip)
    stride = "" if step is None else f' step="{step}"'
    return f'<f:Loop{kind} start="{start}" end="{end}"{stride}>{exceptions}</f:Loop{kind}>'


def assign(function, *matches):
    nodes = "".join(f"<s:DocumentNode><s:Match>{match}</s:Match></s:DocumentNode>" for match in matches)
    return f"<s:Assignment>{nodes}{function}</s:Assignment>"


def sweep(*parts):
    return f"<s:Sweep>{''.join(parts)}</s:Sweep>"


def arguments(sweeps):
    return [" ".join(spec.command[1:]) for spec in expanded(read(document(ECHO, sweeps), strict=True))]


@pytest.mark.parametrize(
    ("function", "expected"),
    [
        (values("x", "", "y z"), ["x", "", "y z"]),
        (loop(1, 3), ["1", "2", "3"]),
        (loop(-2, 5, 3), ["-2", "1", "4"]),
        (loop(3, 1, -1, skip=[2]), ["3", "1"]),
        (loop(0.1, 0.3, 0.1, kind="Double"), ["0.1", "0.2", "0.3"]),
        (loop("-1e-3", "1E-3", "0.001", skip=["0.0"], kind="Double"), ["-0.001", "0.001"]),
    ],
)
def test_functions(function, expected):
    assert arguments(sweep(assign(function, FIRST))) == [f"{each} {{index}}" for each in expected]


def test_assignments_zip_nested_sweeps_multiply_and_siblings_follow():
    letters, digits = assign(values("x", "y"), FIRST), assign(loop(1, 2), SECOND)
    assert arguments(sweep(letters, digits)) == ["x 1", "y 2"]
    assert arguments(sweep(letters, sweep(digits))) == ["x 1", "x 2", "y 1", "y 2"]
    assert arguments(sweep(letters) + sweep(digits)) == ["x {index}", "y {index}", "a-b-c 1", "a-b-c 2"]


def test_substrings_count_in_the_original_text():
    head, tail = f"substring({FIRST}, 1, 1)", f"fn:substring({FIRST},5)"
    swept = sweep(
        assign(values("long", ""), head), assign(loop(10, 11), tail), assign(values("", ""), SECOND)
    )
    assert arguments(swept) == ["long-b-10 ", "-b-11 "]


def test_siblings_may_change_the_same_text_differently():
    swept = sweep(assign(values("x"), FIRST)) + sweep(assign(values("y"), f"substring({FIRST}, 3, 1)"))
    assert arguments(swept) == ["x {index}", "a-y-c {index}"]


def test_texts_make_one_array():
    body = posix("<p:Argument/><p:Output>log</p:Output>") + staging("in", "x") + staging("log", target="y")
    swept = sweep(
        assign(loop(1, 2), FIRST), assign(values("d/a", "d/b"), "//j:Source/j:URI", "//j:Target/j:URI/text()")
    )
    reading = read(document(body, swept))
    assert reading.jobs[0].array.rows == (("d/a",), ("d/b",))
    last = expanded(reading)[-1]
    assert (last.command[1], last.inputs[0].source, last.outputs[0].target) == ("2", "d/b", "d/b")


def test_a_large_count_needs_no_rows():
    (spec,) = read(document(ECHO, sweep(assign(loop(1, 20_000), FIRST)))).jobs
    assert (len(spec.array.indices), spec.array.rows) == (20_000, ())


def test_resources_and_attributes_make_separate_jobs():
    body = f"{ECHO}<Resources>{exact('TotalCPUCount', 1)}</Resources>"
    swept = sweep(assign(values(2, 8), "//j:Exact"), assign(values("B", "C"), "//p:Environment/@name"))
    jobs = read(document(body, swept)).jobs
    assert [(each.resources.tasks, each.env, each.array) for each in jobs] == [
        (2, {"B": ""}, None),
        (8, {"C": ""}, None),
    ]


def test_a_sweep_gives_the_jobs_that_its_documents_would():
    def body(argument="a", program="run", name="run", source="s", output="o"):
        process = posix(f"<p:Argument>{argument}</p:Argument><p:Output>{output}</p:Output>", program)
        return process + staging(name, source) + staging("o", target="t")

    matches = {
        "argument": FIRST,
        "program": "//p:Executable",
        "name": "//j:DataStaging[1]/j:FileName",
        "source": "//j:Source/j:URI",
        "output": "//p:Output",
    }
    odd = ["run", " o ", "o", "a/./b", "a%20b", "file:a", "http://h/a", "{sweep.1}", "x\ty", "é"]
    chance, arrays = random.Random(4), 0
    for _ in range(40):
        place = chance.choice(list(matches))
        texts = [f"n{n}" for n in range(chance.choice([1, 25]))] + [chance.choice(odd)]
        reading = read(document(body(), sweep(assign(values(*texts), matches[place]))))
        assert expanded(reading) == [job(body(**{place: text})) for text in texts]
        arrays += len(reading.jobs) == 1
    assert 5 < arrays < 35


def test_a_binding_overrules_the_prefixes_of_the_document():
    binding = '<s:NamespaceBinding prefix="j" ns="http://schemas.ggf.org/jsdl/2005/11/jsdl-posix"/><s:Match>'
    assert arguments(sweep(assign(values("x"), "/*//j:Argument[2]")).replace("<s:Match>", binding)) == [
        "a-b-c x"
    ]


def nested(*functions):
    inner = ""
    for at, function in enumerate(functions):
        inner = sweep(assign(function, f"substring({FIRST}, {at + 1}, 1)"), inner)
    return inner


@pytest.mark.parametrize(
    ("sweeps", "cause"),
    [
        (nested(loop(1, 10**9)), "1,000,000,000 jobs"),
        (nested(*[loop(1, 1000)] * 3), "1,000,000,000 jobs"),
        (nested(loop(0, "1e99", "1e-99", kind="Double")), "countless"),
        (nested(loop(1, 1000), values("x" * 100_000)), "characters"),
        (sweep(assign(loop(1, 10_001), "//p:Environment/@name")), "limit is 10,000"),
        (sweep(assign(values(1), FIRST)) * 1001, "1,001 parameters"),
        (nested(loop(1, 2, 0)), "never end"),
        (nested(loop(2, 1)), "no value"),
        (nested(loop(1, 2.5)), "whole number"),
        (sweep(assign(values(1, 2), FIRST), assign(values(1), SECOND)), "equally many"),
        (
            sweep(assign(values(1), FIRST), sweep(assign(values(1), f"substring({FIRST}, 2)"))),
            "two parameters",
        ),
        (sweep(assign(values(1), "//p:Argument[3]")), "finds nothing"),
        (sweep(assign(values(1), "//q:Argument")), "cannot be evaluated"),
        (sweep(assign(values(1), "//j:Application")), "itself"),
        (sweep(assign(values(1), "//f:Value")), "into JobDescription"),
        (sweep(assign(values(1), "//*[//*[//*]]")), "plain path"),
        (sweep(assign(values(1), f"substring({FIRST}, 9)")), "no character 9"),
        (sweep(assign("<v:FileSweep/>" + values(1), FIRST)), "FileSweep"),
    ],
    ids=lambda value: value[-20:],
)
def test_refusals(sweeps, cause):
    error = refusal(document(ECHO, sweeps))
    assert error.line == 3 and cause in error.problem


def test_a_long_text_cannot_be_varied_a_million_times():
    body = posix(f"<p:Argument>{'x' * 2000}</p:Argument>")
    assert "texts that it varies" in refusal(document(body, nested(loop(1, 10**6)))).problem


def test_a_bad_value_late_in_a_sweep_is_found():
    swept = sweep(assign(values(*range(50), "../x"), "//j:FileName"))
    assert "in job 51 of the sweep" in refusal(document(ECHO + staging("a", "b"), swept)).problem
