import csv
import io
import random
from datetime import date

import openpyxl
import pytest

from broker.formats.reading import FormatError
from broker.formats.tables.reader import read_table
from broker.formats.tables.rows import TableOptions
from broker.model.indices import Indices
from broker.model.spec import Array

EXPECTED = Array(Indices.span(1, 2), columns=("sample", "note"), rows=(("a", "1,5"), ("é", "")))


def read(data, path="s.csv", used=(), **options):
    return read_table(data, path, TableOptions(used=frozenset(used), **options))


@pytest.mark.parametrize(
    "text",
    [
        "sample\tnote\na\t1,5\né\t\n",
        'sample,note\na,"1,5"\né,',
        "\ufeffsample;note\r\na;1,5\r\né;\r\n",
        "sample;note\ra;1,5\ré;\r",
        '\n"sample","note"\n\n"a","1,5"\n,\n"é",""\n\n',
        'sample, note\n a , "1,5"\né, \n',
        "sep=;\r\nsample;note\r\na;1,5\r\né;\r\n",
        ";;;\n;sample;note;\n;a;1,5;\n;é;;\n",
    ],
)
def test_every_way_of_saving_gives_the_same_jobs(text):
    assert read(text.encode(), "samples.csv") == EXPECTED


def test_one_column_is_not_split():
    assert read(b"title\nred, white; blue\n", "list.txt").rows == (("red, white; blue",),)


def test_a_column_may_be_called_index():
    assert read(b"index\nACGT\n", "a.tsv").index_name is None


@pytest.mark.parametrize(
    ("data", "line", "said"),
    [
        (b"", None, "no jobs"),
        (b"a,b\n", None, "no jobs"),
        (b"a,a\n1,2\n", 1, "2 columns are called 'a'"),
        (b"{a},b\n1,2\n", 1, "braces"),
        (b"a,b\n\n1,2,3\n", 3, "'3' is in column 3, which has no name"),
        (b"a,b\n1\n", 2, "1 cell for 2 columns"),
        (b'a,b\n1,"2\n3,4\n', 2, "cannot read this row"),
        (b"a,b\n1,\xe9\n", 2, "--encoding cp1252"),
        (b"My samples,\nname,size\nx,1\n", 2, "--header ROW"),
        (b"\xd0\xcf\x11\xe0", None, "save it as .xlsx"),
        (b"PK\x03\x04junk", None, "no readable .xlsx"),
    ],
)
def test_refusals_name_the_line(data, line, said):
    with pytest.raises(FormatError) as refusal:
        read(data, "s.csv")
    assert refusal.value.line == line
    assert said in refusal.value.problem


def test_what_a_spreadsheet_writes_reads_back():
    draw = random.Random(3)
    for _ in range(200):
        rows = tuple(
            tuple("<" + "".join(draw.choices("ab ,;\t\"'\né$", k=5)) + ">" for _ in range(3))
            for _ in range(4)
        )
        saved = io.StringIO()
        csv.writer(saved, delimiter=draw.choice(",;\t")).writerows([("x", "y", "z"), *rows])
        assert read(saved.getvalue().encode(), "s.csv").rows == rows


BODY = "a,0.5\nb,2\nc,4\n"
CLEAN = f"name,rate\n{BODY}"
USED, JOBS = ("name", "rate"), (("a", "0.5"), ("b", "2"), ("c", "4"))


@pytest.mark.parametrize(
    "text",
    [
        f"My samples\n\n{CLEAN}",
        f"Samples; March,\n{CLEAN}",
        f'# made by a 5" disk, once\n{CLEAN}# the end\n',
        f"#name,rate\n{BODY}",
        f"Name,RATE\n{BODY}",
    ],
)
def test_titles_comments_and_case_change_no_job(text):
    array = read(text.encode(), used=USED)
    assert (array.columns, array.rows) == (USED, JOBS)


@pytest.mark.parametrize(
    ("data", "said", "options"),
    [
        (f"{CLEAN}Total,6.5\n".encode(), "totals; add --rows 2-4 ", {"rows": Indices.span(2, 4)}),
        (f"{CLEAN},6.5\n".encode(), "totals; add --rows 2-4 ", {"rows": Indices.span(2, 4)}),
        (f"{CLEAN}Ask Ada first,\n".encode(), "note; add --rows 2-4 ", {"rows": Indices.span(2, 4)}),
        (f"name,rate\n,[1/s]\n{BODY}".encode(), "units; add --rows 3-5 ", {"rows": Indices.span(3, 5)}),
        (f"Made by,Ada\n{CLEAN}".encode(), "add --header 2 ", {"header": 2}),
        (b"name;rate\na;0,5\nb;2\nc;4\n", "--cells decimal-comma for 0.5", {"cells": "decimal-comma"}),
        (CLEAN.encode("utf-16"), "--encoding utf-16", {"encoding": "utf-16"}),
        (f"Café\n{CLEAN}".encode("cp1252"), "--encoding cp1252", {"encoding": "cp1252"}),
    ],
)
def test_a_refusal_names_the_option_that_gives_the_clean_jobs(data, said, options):
    with pytest.raises(FormatError) as refusal:
        read(data, used=USED)
    assert said in refusal.value.problem
    assert read(data, used=USED, **options).rows == JOBS


@pytest.mark.parametrize(
    ("cell", "said"),
    [
        ("#DIV/0!", "spreadsheet error"),
        ("my\xa0file", "no-break space"),
        ("1,200", "decimal-point for 1200, --cells decimal-comma for 1.200"),
    ],
)
def test_a_doubtful_cell_is_refused_only_where_it_is_used(cell, said):
    data = f"name\trate\na\t{cell}\n".encode()
    with pytest.raises(FormatError, match=said):
        read(data, used=USED)
    assert read(data, used=["name"]).rows == read(data, used=USED, cells="as-written").rows == (("a", cell),)


def workbook(change=lambda sheet: None, **sheets):
    book = openpyxl.Workbook()
    for title, rows in sheets.items():
        sheet = book.create_sheet(title)
        for row in rows:
            sheet.append(row)
    change(sheet)
    book.save(saved := io.BytesIO())
    return saved.getvalue()


SHEET = [USED, ("a", 0.5), ("b", 2), ("c", 4.0)]


def test_a_workbook_gives_cells_as_programs_read_them():
    def pad(sheet):
        sheet["A2"].number_format = "000"

    data = workbook(pad, runs=[list("abcd"), [7, 0.1 + 0.2, date(2024, 3, 1), True]])
    assert read(data).rows == (("007", "0.3", "2024-03-01", "TRUE"),)


def test_the_sheet_is_the_one_with_the_columns_or_else_is_asked_for():
    assert read(workbook(notes=[["read me"]], runs=SHEET), used=USED).rows == JOBS
    two = workbook(old=SHEET[:2], new=SHEET)
    with pytest.raises(FormatError, match="'old', 'new' could each be meant; choose with --sheet"):
        read(two, used=USED)
    assert read(two, used=USED, sheet="New").rows == JOBS


def test_hidden_rows_are_asked_about():
    def hide(sheet):
        sheet.row_dimensions[3].hidden = True

    with pytest.raises(FormatError, match="is hidden; add --rows visible"):
        read(data := workbook(hide, runs=SHEET), used=USED)
    assert read(data, used=USED, rows="visible").rows == JOBS[::2]


def test_a_cell_merged_downwards_holds_for_each_row():
    data = workbook(lambda sheet: sheet.merge_cells("B2:B3"), runs=SHEET)
    assert [rate for _, rate in read(data, used=USED).rows] == ["0.5", "0.5", "4"]


@pytest.mark.parametrize(("place", "said"), [("B2", "never calculated"), ("XFD1048576", "spans more than")])
def test_a_workbook_that_cannot_be_used_is_refused(place, said):
    with pytest.raises(FormatError, match=said):
        read(workbook(lambda sheet: sheet.__setitem__(place, "=1+1"), runs=SHEET), used=USED)
