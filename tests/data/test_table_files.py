import gzip
import subprocess
import sys

import numpy as np
import openpyxl
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from starnet.cli.main import main
from starnet.data import InputError, Schema, TableChoice, TableFile, load_table
from starnet.data.encoding.cells import Notation, interpret
from starnet.data.io import delimited
from starnet.data.io.user_table import read_covariates
from starnet.data.io.writing import write_table
from starnet.data.prepare import prepare

CHOICE = TableChoice("arm", "gain", ["income", "city", "joined"])


@pytest.fixture(scope="module")
def table():
    rng = np.random.default_rng(0)
    return pd.DataFrame(
        {
            "income": rng.uniform(500, 9000, 60).round(2),
            "city": rng.choice(["Zürich", "São Paulo", "York, UK"], 60),
            "joined": pd.Timestamp("2020-01-01") + pd.to_timedelta(rng.integers(0, 900, 60), "D"),
            "arm": rng.choice(["None", "Drug"], 60),
            "gain": rng.normal(size=60).round(3),
        }
    ).assign(income=lambda t: t.income.mask(t.index == 4))


def csv(table, **options):
    return table.to_csv(index=False, **options)


TEXT_FORMS = {
    "byte-order mark": lambda t: csv(t).encode("utf-8-sig"),
    "windows": lambda t: csv(t, lineterminator="\r\n").encode("cp1252"),
    "unicode text": lambda t: csv(t, sep="\t").encode("utf-16"),
    "continental": lambda t: csv(t, sep=";", decimal=",", date_format="%d.%m.%Y").encode(),
    "quoted decimal commas": lambda t: csv(t, decimal=",").encode(),
    "american dates": lambda t: csv(t, date_format="%m/%d/%Y").encode(),
    "month names": lambda t: csv(t, date_format="%B %d, %Y").encode(),
    "currency": lambda t: csv(t.assign(income=t.income.map("${:,.2f}".format, na_action="ignore"))).encode(),
    "euro signs": lambda t: csv(t.assign(income=t.income.map("€{:.2f}".format, na_action="ignore"))).encode(),
    "won": lambda t: csv(t.assign(income=t.income.map("{:.2f} ₩".format, na_action="ignore"))).encode(),
    "quoted names": lambda t: csv(t.rename(columns="'{}\u2019".format)).encode(),
    "titles": lambda t: f"Trial results, by arm\nExported today\n\n{csv(t)}".encode(),
    "empty rows": lambda t: csv(t).replace("\n", "\n,,,,\n\n", 3).encode(),
    "repeated header": lambda t: (csv(t[:30]) + csv(t[30:])).encode(),
    "totals": lambda t: f"{csv(t)}Total,,,,12.5\n".encode(),
    "missing marker": lambda t: csv(t, na_rep="n/a").encode(),
    "spaces and case": lambda t: csv(t, sep="|").replace("|", " | ").replace("Zür", "ZÜR", 1).encode(),
}
FILE_FORMS = {
    "xlsx": lambda t, path: t.to_excel(path, startrow=3, startcol=1, index=False),
    "parquet": lambda t, path: t.to_parquet(path),
    "dta": lambda t, path: t.astype({"arm": "category"}).to_stata(path, write_index=False, version=118),
    "csv.gz": lambda t, path: path.write_bytes(gzip.compress(csv(t).encode())),
}


@pytest.fixture
def clean(table, tmp_path):
    table.to_csv(tmp_path / "clean.csv", index=False)
    return load_table(tmp_path / "clean.csv", CHOICE)


@pytest.mark.parametrize("form", TEXT_FORMS)
def test_text_as_people_save_it_gives_the_same_data(table, clean, tmp_path, form):
    (tmp_path / "saved.csv").write_bytes(TEXT_FORMS[form](table))
    dataset = load_table(tmp_path / "saved.csv", CHOICE)
    assert (dataset.fingerprint(), dataset.notes) == (clean.fingerprint(), clean.notes)
    np.testing.assert_array_equal(dataset.y, table.gain)


@pytest.mark.parametrize("suffix", FILE_FORMS)
def test_every_format_gives_the_same_data(table, clean, tmp_path, suffix):
    FILE_FORMS[suffix](table, path := tmp_path / f"saved.{suffix}")
    assert load_table(path, CHOICE).fingerprint() == clean.fingerprint()


@pytest.mark.parametrize("suffix", FILE_FORMS)
def test_a_file_cut_short_is_refused(table, tmp_path, suffix):
    FILE_FORMS[suffix](table, path := tmp_path / f"saved.{suffix}")
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
    with pytest.raises(InputError, match="Cannot read saved"):
        load_table(path, CHOICE)


@pytest.mark.parametrize(
    ("text", "message", "option", "expected"),
    [
        ("a;b\n1.234;1\n2.500;2\n", "--decimal", {"decimal": ","}, 1234),
        ('a,b\n"1,234",1\n"2,500",2\n', "--decimal", {"decimal": ","}, 1.234),
        ("a,b\n01/02/2024,1\n", "--date-order", {"date_order": "dmy"}, pd.Timestamp("2024-02-01", tz="UTC")),
    ],
)
def test_an_ambiguous_cell_is_never_guessed(tmp_path, text, message, option, expected):
    (path := tmp_path / "table.csv").write_text(text)
    with pytest.raises(InputError, match=message):
        TableFile(path).read()
    assert TableFile(path, **option).read()["a"][0] == expected


@pytest.mark.parametrize(
    ("text", "message"),
    [("", "empty"), ("a,b\n", "no rows"), ("a,b,c\n1,2,3\n4,5\n6,7,8\n", "Expected 3 columns, got 2")],
)
def test_a_broken_file_says_what_is_wrong(tmp_path, text, message):
    (path := tmp_path / "table.csv").write_text(text)
    with pytest.raises(InputError, match=message):
        TableFile(path).read()


@pytest.mark.parametrize("word", ["€390", "₹5", "\u22121", "≤5", "✓", "Zoë"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-16-le", "utf-16-be"])
def test_unicode_is_read_as_written(tmp_path, monkeypatch, word, encoding):
    monkeypatch.setattr(delimited, "_HEAD_BYTES", 256)
    mark = "" if encoding == "utf-8" else "\ufeff"
    (path := tmp_path / "table.csv").write_text(f"{mark}a,b\n" + f"{word},1\n" * 99, encoding)
    assert set(TableFile(path).read(as_text=["a"])["a"]) == {word}


@pytest.mark.parametrize("form", ["{} kg", "{}m²", "CHF {}", "â\u201a¬{}"])
def test_numbers_with_a_unit_are_not_taken_for_categories(form):
    with pytest.raises(InputError, match="numbers with a unit"):
        interpret(pd.Series([form.format(number) for number in range(50)]))


@pytest.mark.parametrize("form", ["site {}", "P{}", "#{}", "{}th", "E11.{}"])
def test_numbered_categories_stay_categories(form):
    cells = pd.Series([form.format(number) for number in range(50)])
    assert interpret(cells) is cells


def test_a_model_reads_new_dates_as_it_read_its_own(table, tmp_path):
    (tmp_path / "table.csv").write_text(csv(table, date_format="%d/%m/%Y"))
    row = table[:1].assign(joined="01/02/2024")
    row.to_csv("row.csv", index=False)
    text = pd.read_csv("table.csv", keep_default_na=False)
    for dataset in (load_table("table.csv", CHOICE), prepare(text[CHOICE.covariates], text.gain, text.arm)):
        schema = Schema.from_json(dataset.schema.to_json())
        expected = schema.encode(row.assign(joined="2024-02-01"))
        for rows in (row, read_covariates(TableFile("row.csv"), schema)):
            np.testing.assert_array_equal(schema.encode(rows), expected)


def test_a_number_may_name_a_column_of_a_workbook():
    pd.DataFrame([[1, 2], [2019, 0.5]], columns=[2019, 0.5]).to_excel("book.xlsx", index=False)
    assert TableFile("book.xlsx").read().to_dict("list") == {"2019": [1, 2019], "0.5": [2, 0.5]}


def test_a_marker_far_down_a_column_leaves_it_numeric(tmp_path, monkeypatch):
    monkeypatch.setattr(delimited, "_BLOCK_BYTES", 256)
    (path := tmp_path / "table.csv").write_text("a;b\n" + "0,5;1\n" * 300 + "?;1\n999;1\n")
    values = TableFile(path, missing=["999"]).read()["a"]
    np.testing.assert_array_equal(values, [0.5] * 300 + [np.nan] * 2)


def test_the_model_remembers_what_marked_a_missing_value(table, clean, tmp_path):
    coded = table.fillna({"income": -999})
    coded.to_csv(tmp_path / "coded.csv", index=False)
    schema = Schema.from_json(load_table(tmp_path / "coded.csv", CHOICE, missing=["-999"]).schema.to_json())
    np.testing.assert_array_equal(schema.encode(coded), clean.x)


def test_the_sheet_is_found_by_its_columns_or_asked_for(table, clean, tmp_path):
    with pd.ExcelWriter(path := tmp_path / "book.xlsx") as book:
        pd.DataFrame({"Notes": ["See the next sheets"]}).to_excel(book, sheet_name="About")
        table[:40].to_excel(book, sheet_name="Pilot", index=False)
        table.to_excel(book, sheet_name="Full", index=False)
    with pytest.raises(InputError, match="sheets 'Pilot', 'Full'"):
        load_table(path, CHOICE)
    assert load_table(path, CHOICE, sheet="full").fingerprint() == clean.fingerprint()


@pytest.mark.parametrize(
    ("choice", "message"),
    [
        (TableChoice(), "--treatment.*'income', 'city'"),
        (TableChoice("arm", "gain"), "--covariates.*'income', 'city', 'joined'"),
        (TableChoice("arm", "gain", ["incom"]), "Did you mean 'income'"),
        (TableChoice("arm", "gain", ["city", "gain"]), "'gain' is the outcome"),
        (TableChoice("arm", "gain", ["all"], true_effect="income"), "go together"),
    ],
)
def test_the_user_names_the_columns(clean, tmp_path, choice, message):
    with pytest.raises(InputError, match=message):
        load_table(tmp_path / "clean.csv", choice)


def test_the_true_effect_is_never_a_covariate(table, tmp_path):
    table.assign(truth=np.linspace(0, 1, 60)).to_csv(path := tmp_path / "table.csv")
    dataset = load_table(
        path, TableChoice("arm", "gain", ["all"], ["joined"], test=path, true_effect="Truth")
    )
    assert dataset.schema.covariates == ["income", "city"]
    np.testing.assert_array_equal(dataset.test.x, dataset.x)
    np.testing.assert_allclose(dataset.test.truth["effect"], np.linspace(0, 1, 60))


@settings(derandomize=True, max_examples=40, deadline=None)
@given(st.lists(st.integers(-(10**13), 10**13), min_size=1), st.sampled_from([",.", ".,", " ,", "'."]))
def test_numbers_are_read_back_in_any_locale(cents, marks):
    cells = [f"{amount / 100:,.2f}".translate(str.maketrans(",.", marks)) for amount in cents]
    np.testing.assert_allclose(interpret(pd.Series(cells), Notation()), np.array(cents) / 100)


def test_exported_text_cannot_become_a_formula(tmp_path):
    frame = pd.DataFrame({"=name": ["=1+1", "@SUM(A1)", "-5", "a,b"], "effect": [-1.5, 0, 1, 2]})
    write_table(frame, tmp_path / "out.csv")
    written = pd.read_csv(tmp_path / "out.csv")
    assert written["'=name"].tolist() == ["'=1+1", "'@SUM(A1)", "-5", "a,b"]
    assert written["effect"].tolist() == [-1.5, 0, 1, 2]


def test_a_written_workbook_keeps_text_as_text_and_numbers_as_numbers(tmp_path):
    columns = {
        "=name": ["=1+1", "{=A1}", "mailto:Zoë"],
        "code": ["007", "1.10", "12345678901234567890"],
        "age": ["31", None, "-2.5"],
        "effect": [0.25, np.nan, -1.0],
        "day": pd.to_datetime(["2024-02-01", None, "2024-03-01"], utc=True),
    }
    write_table(pd.DataFrame(columns), tmp_path / "out.xlsx")
    sheet = openpyxl.load_workbook(tmp_path / "out.xlsx").active
    assert list(sheet.values) == [
        tuple(columns),
        ("=1+1", "007", 31, 0.25, pd.Timestamp("2024-02-01")),
        ("{=A1}", "1.10", None, None, None),
        ("mailto:Zoë", "12345678901234567890", -2.5, -1, pd.Timestamp("2024-03-01")),
    ]
    assert {(cell.data_type, cell.hyperlink) for cell in sheet["A"]} == {("s", None)}


def test_more_rows_than_a_sheet_holds_are_refused(tmp_path):
    with pytest.raises(InputError, match=r"Write \.csv"):
        write_table(pd.DataFrame({"effect": np.zeros(2**20)}), tmp_path / "out.xlsx")
    assert not list(tmp_path.iterdir())


def test_a_workbook_keeps_long_ids_and_refuses_a_cell_that_it_cannot_hold(tmp_path):
    ids = [1234567890123456789, 1234567890123456788]
    write_table(pd.DataFrame({"id": ids, "visits": [3, -4]}), "out.xlsx")
    with pytest.raises(InputError, match="column 'notes' has more in data row 2"):
        write_table(pd.DataFrame({"notes": ["", "a" * 32_768], "effect": 1.0}), "out.xlsx")
    assert list(openpyxl.load_workbook("out.xlsx").active.values)[1:] == [(str(ids[0]), 3), (str(ids[1]), -4)]


@pytest.mark.parametrize("mode", [0o600, 0o664])
def test_a_replaced_file_keeps_its_mode(tmp_path, mode):
    (path := tmp_path / "out.csv").touch()
    path.chmod(mode)
    write_table(pd.DataFrame({"effect": [1.5]}), path)
    assert (path.stat().st_mode & 0o777, path.read_text()) == (mode, '"effect"\n1.5\n')


WRITES_TO_A_FULL_DISK = """
import resource, pandas as pd
from starnet.data.io.writing import write_table

resource.setrlimit(resource.RLIMIT_FSIZE, (2000, 2000))
for name, rows in ("out.xlsx", 5), ("out.xlsx", 5000), ("out.csv", 5000), ("out.parquet", 5000):
    try:
        write_table(pd.DataFrame({"effect": range(rows)}), name)
    except OSError as error:
        print(error.filename)
"""


def test_a_full_disk_is_one_error_that_names_the_file_and_leaves_nothing(tmp_path):
    (tmp_path / "out.xlsx").write_text("old")
    done = subprocess.run([sys.executable, "-c", WRITES_TO_A_FULL_DISK], capture_output=True, text=True)
    assert (done.stdout.split(), done.stderr) == (["out.xlsx", "out.xlsx", "out.csv", "out.parquet"], "")
    assert [(path.name, path.read_text()) for path in tmp_path.iterdir()] == [("out.xlsx", "old")]


def test_no_output_overwrites_a_table_that_the_study_read(table, tmp_path, monkeypatch, capsys):
    (first := tmp_path / "first").mkdir()
    monkeypatch.chdir(first)
    for name in ("table.csv", "test.csv"):
        table.assign(truth=table.gain).to_csv(name, index=False)
    columns = "--treatment arm --outcome gain --covariates income --test test.csv --true-effect truth"
    assert main(f"search table.csv {columns} --trials 1 --members 12 --steps 20 --jobs 1".split()) == 0
    monkeypatch.chdir(first.rename(tmp_path / "moved"))
    for command in ("export --out table.csv", "export --out ../moved/test.csv", "correlate --out test.csv"):
        assert main(command.split()) == 1
        assert "is an input" in capsys.readouterr().err
    assert len(pd.read_csv("table.csv")) == len(pd.read_csv("test.csv")) == 60
