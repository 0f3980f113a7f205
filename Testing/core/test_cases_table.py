import pytest

from abdomenct import UsageError
from abdomenct.core.files.cases_table import read_cases_table
from abdomenct.core.files.spreadsheet import csv_text


@pytest.mark.parametrize(
    "text",
    [
        "case,split\n007,train\n010,test\n",
        "\ufeffCase;Split\r\n007;train\r\n;\r\n010;test\r\n",
        "My study, 2026\n\ncase\tsplit\t\n007_0000.nii.gz\t train \t\n010\ttest\t",
        'sep=,\n"CASE", "split"\n"007", "train"\n010,test\n010,test\n',
    ],
)
def test_a_table_as_a_spreadsheet_saves_it_reads_the_same(tmp_path, text):
    (tmp_path / "cases.csv").write_bytes(text.encode())
    assert read_cases_table(tmp_path / "cases.csv") == {"007": {"split": "train"}, "010": {"split": "test"}}


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"name,split\na,b", "no column headed 'case'"),
        (b"case,split\na,train\na,test", "Line 3"),
        (b"case,site\na,K\xf6ln", "UTF-8"),
    ],
)
def test_an_ambiguous_table_is_refused_with_its_cause(tmp_path, content, cause):
    (tmp_path / "cases.csv").write_bytes(content)
    with pytest.raises(UsageError, match=cause):
        read_cases_table(tmp_path / "cases.csv")


def test_a_remark_that_ends_in_case_is_no_heading(tmp_path):
    (tmp_path / "cases.csv").write_text("case;group\na;matched, control\nb;matched, case\n")
    assert read_cases_table(tmp_path / "cases.csv")["b"] == {"group": "matched, case"}


def test_an_exported_table_reads_back_as_it_was(tmp_path):
    cells = {"phase": "+C", "note": "one\u2028cell", "lines": "a\nb"}
    (tmp_path / "cases.csv").write_bytes(csv_text(["case", *cells], [["-1", *cells.values()]]).encode())
    assert read_cases_table(tmp_path / "cases.csv") == {"-1": cells}
