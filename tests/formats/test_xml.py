import codecs

import pytest

from broker.formats.reading import MAX_FILE_BYTES, MAX_NESTING, FormatError
from broker.formats.xml import parse_xml

TEXT = '<?xml version="1.0" encoding="UTF-8"?>\n<a>\n<b>na<!-- c -->ïve\nx</b></a>\n'


def refusal(data):
    with pytest.raises(FormatError) as caught:
        parse_xml(data, "f.xml")
    return caught.value


@pytest.mark.parametrize(
    ("data", "line"),
    [
        (TEXT.encode(), 3),
        (TEXT.encode("utf-8-sig"), 3),
        (TEXT.replace("\n", "\r\n").encode("utf-16"), 3),
        (codecs.BOM_UTF16_BE + TEXT.replace("UTF-8", "UTF-16").encode("utf-16-be"), 3),
        (TEXT.replace("UTF-8", "ISO-8859-1").encode("latin-1"), 3),
        (f"\r\n \n{TEXT}".encode("utf-8-sig"), 5),
        (f"\n{TEXT}".encode("utf-16"), 4),
        (TEXT.replace("<a>", "<!DOCTYPE a><!-- x --><a>").encode(), 3),
    ],
)
def test_a_file_reads_the_same_however_it_was_saved(data, line):
    (child,) = parse_xml(data, "f.xml")
    assert (child.text, child.sourceline) == ("naïve\nx", line)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16", "utf-16-le"])
@pytest.mark.parametrize(
    "doctype",
    [
        '<!DOCTYPE a [<!ENTITY e "text">]>',
        '<!DOCTYPE a [<!ENTITY e SYSTEM "{file}">]>',
        '<!DOCTYPE a [<!ENTITY % p SYSTEM "{file}"> %p;]>',
        '<!DOCTYPE a SYSTEM "{file}">',
    ],
)
@pytest.mark.parametrize("body", ["<a>&e;</a>", '<a b="&e;"/>'])
def test_entities_are_refused(tmp_path, doctype, body, encoding):
    file = tmp_path / "outside.dtd"
    file.write_text('<!ENTITY e "hidden">')
    error = refusal(f'<?xml version="1.0"?>\n{doctype.format(file=file.as_uri())}{body}'.encode(encoding))
    assert "entit" in error.problem and "hidden" not in error.problem


def test_nested_entities_are_refused_at_their_line():
    entities = "".join(f'<!ENTITY e{n + 1} "{f"&e{n};" * 10}">' for n in range(12))
    error = refusal(f'<!DOCTYPE a [\n<!ENTITY e0 "x">{entities}]><a>&e12;</a>'.encode())
    assert (error.line, "never expanded" in error.problem) == (2, True)


def test_text_may_speak_of_entities():
    text = "<!DOCTYPE a [<!ENTITY e 'x'>]>"
    assert parse_xml(f"<a><![CDATA[{text}]]></a>".encode(), "f.xml").text == text


@pytest.mark.parametrize(
    ("data", "line", "words"),
    [
        (b"<a>\n<b>\n</a>", 3, "close each element"),
        (b"<a>\n<b/>", 2, "cut short"),
        (b"<a>\nx && y</a>", 2, "&amp;"),
        (b"<a>\n<x:b/></a>", 2, "xmlns"),
        (b"<a>\n\xe9</a>", 2, "UTF-8"),
        (b"<a/>\n<a/>", 2, "one root"),
        (b"<a>" * (MAX_NESTING + 1) + b"</a>" * (MAX_NESTING + 1), 1, "nested more than 64"),
        (b"<a>" * 100_000, 1, "nested more than 64"),
        (b"<a " + b" ".join(b"b%d=''" % n for n in range(101)) + b"/>", 1, "100 attributes"),
        (b"<a>" + b" " * MAX_FILE_BYTES + b"</a>", None, "at most 16M"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_errors_name_the_line_and_the_fix(data, line, words):
    error = refusal(data)
    assert error.line == line and words in error.problem


def test_the_deepest_allowed_nesting_is_read():
    assert len(list(parse_xml(b"<a>" * MAX_NESTING + b"</a>" * MAX_NESTING, "f").iter())) == MAX_NESTING


def test_an_unescaped_password_is_not_quoted():
    assert "word" not in refusal(b"<Password>pass&word;</Password>").problem
