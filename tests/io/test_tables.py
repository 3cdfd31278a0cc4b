import inspect
import itertools

import numpy as np
import pandas as pd
import pytest
from mutations import mutations

from kernelrs.io import _layout, _table, read_table

CLEAN = "length,mass,site,kind\n1.5,1200,north side,a\n2.25,,south,b\n-3.5,980,NA,a\n4.75,15,south,b\n"
EXPECTED = {
    "length": [1.5, 2.25, -3.5, 4.75],
    "mass": [1200, None, 980, 15],
    "site": ["north side", "south", None, "south"],
    "kind": ["a", "b", "a", "b"],
}
EUROPEAN = CLEAN.replace(",", ";").replace(".", ",")
BODY = slice(CLEAN.index("\n") + 1, None)


@pytest.fixture
def read(tmp_path):
    def read(content, **options):
        (tmp_path / "t.csv").write_bytes(content.encode() if isinstance(content, str) else content)
        table = read_table(tmp_path / "t.csv", **options)
        return {name: [None if pd.isna(cell) else cell for cell in table[name]] for name in table}

    return read


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        *(CLEAN.replace(",", delimiter) for delimiter in (";", "\t", "|", ", ")),
        *(CLEAN.replace("\n", end) for end in ("\r\n", "\r", "\n\n", "\n,,,\n", ",\n")),
        *(title + CLEAN for title in ("\ufeff", "Survey, spring 2020\n\n", "Survey,,,\n,,,\n", "# a\n# b\n")),
        EUROPEAN,
        "sep=;\n" + EUROPEAN.replace("1200", "1.200"),
        CLEAN.replace("1200", '"1,200"').replace("-", "\N{MINUS SIGN}"),
        "\n".join(",".join(f'"{cell}"' for cell in line.split(";")) for line in EUROPEAN.splitlines()),
        CLEAN.replace("-3.5", CLEAN[: BODY.start] + "-3.5"),
    ],
)
def test_a_table_reads_the_same_however_it_was_saved(read, text):
    assert read(text) == EXPECTED


@pytest.mark.parametrize("text", [CLEAN[BODY], EUROPEAN[BODY], "Survey\n" + CLEAN[BODY]])
def test_without_a_header_columns_are_numbered(read, text):
    assert read(text) == dict(zip("1234", EXPECTED.values(), strict=True))


def test_aligned_columns_codes_and_text_only_tables(read):
    assert read("  1.0   2\n 30.5  -4\n") == {"1": [1, 30.5], "2": [2, -4]}
    assert read("zip,n\n01234,1\n90210,2\n") == {"zip": ["01234", "90210"], "n": [1, 2]}
    assert read("a,b\nx,y\nx,z\n") == {"a": ["x", "x"], "b": ["y", "z"]}
    assert read("a,b\n\xe9,1\ne\u0301,2\n")["a"] == ["\xe9", "\xe9"]
    assert read("x,,\nx,1,2\ny,3,4\n")["2"] == [None, 1, 3]
    assert read("town\nNew York\nOld Town\n") == {"town": ["New York", "Old Town"]}
    assert read("0,1,2\n5.5,6,7\n") == {"0": [5.5], "1": [6], "2": [7]}
    assert read("x,y\nx,z\n") == {"1": ["x", "x"], "2": ["y", "z"]}


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (CLEAN + "1,2\n", "line 6 has 2 cells, but most rows have 4"),
        ("1,2\n" + CLEAN[BODY], "line 1 has 2 cells"),
        (CLEAN.replace("south,b\n-", '"south,b\n-'), "line 3: a quotation mark"),
        (CLEAN.replace("mass", "site"), "two columns are named 'site'"),
        ("a;b\n1,200;2\n3,400;5\n", "line 2: the comma in '1,200' could mark"),
        ("a,b\n" + "".join(f"{k},1\n" for k in range(9)) + "1O,1\n", "line 11: column 'a' .* '1O'"),
        ("400,500,kind\n" + "1,2,a\n" * 10, "could be a header or data"),
        (CLEAN.replace("south", "süd").encode("cp1252"), "line 3 is not utf-8"),
        (CLEAN.encode("utf-16"), "give its encoding"),
        ("\n \n", "empty"),
        ("0,1,2\n5,6,7\n", "could be a header or data"),
        ("name,n\na,1\nb,2\nTotal,3\n", "line 4 looks like a row of totals"),
        ("a,b\n" + "0,1\n1,0\n" * 20 + "#REF!,1\n", "line 42: column 'a' .* '#REF!'"),
    ],
)
def test_the_cause_of_a_refusal_is_named(read, content, cause):
    with pytest.raises(ValueError, match=cause):
        read(content)


def test_options_settle_what_is_ambiguous(read):
    assert read(CLEAN.encode("utf-16"), encoding="utf-16") == EXPECTED
    assert [read("a;b\n1,200;2\n", decimal=mark)["a"] for mark in ",."] == [[1.2], [1200]]
    assert read("1,2\n3,4\n", header=True, text_columns=["2"]) == {"1": [3], "2": ["4"]}


def test_fuzzed_tables_are_read_or_refused(read):
    outcomes = set()
    for content in mutations(CLEAN.encode(), 300):
        try:
            outcomes.add(bool(read(content)))
        except ValueError as error:
            outcomes.add(str(error).partition(": ")[0][-5:])
    assert outcomes == {True, "t.csv"}


def outcome(path):
    try:
        table = read_table(path)
    except ValueError as error:
        return str(error)
    return (
        table.dtypes.to_dict(),
        table.index.tolist(),
        table.astype(object).fillna("missing").to_dict("list"),
    )


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        EUROPEAN,
        'Survey,,,\n"zip","n","a, b",\n007, 1e3 ,"x, y",\n\n12,-.5,"",\n"zip","n","a, b",\n',
        "  1.0   2\n 30.5  -4\n 7 NA\n",
    ],
)
def test_the_core_reads_as_the_csv_module_does(text, tmp_path, monkeypatch):
    contents = [text.encode(), *mutations(text.encode(), 150)]
    paths = [tmp_path / str(number) for number in range(len(contents))]
    for path, content in zip(paths, contents, strict=True):
        path.write_bytes(content)
    with monkeypatch.context() as patch:
        patch.delattr(_table, "_general_grid")
        read_table(paths[0])
    found = list(map(outcome, paths))
    monkeypatch.setattr(_table, "_regular_grid", lambda *arguments: None)
    for content, path, result in zip(contents, paths, found, strict=True):
        assert result == outcome(path), content


def test_a_long_table_keeps_every_bit_and_its_line_numbers(tmp_path):
    random, path = np.random.default_rng(0), tmp_path / "t.csv"
    frame = pd.DataFrame({"x": random.normal(size=20_000), "kind": random.choice(["a", "b, c"], 20_000)})
    text = frame.to_csv(index=False, lineterminator="\n\n")
    path.write_text(text)
    table = read_table(path)
    assert table.to_dict("list") == frame.to_dict("list")
    assert table.index.tolist() == list(range(3, 40_003, 2))
    for ending, cause in [("1\n", "has 1 cells"), ("1O,a\n", "'1O'"), ("Total,3\n", "totals")]:
        path.write_text(text + ending)
        with pytest.raises(ValueError, match=f"line 40003.*{cause}"):
            read_table(path)
    path.write_text("x;y\n" + "1.200;2\n" * 500 + "3;4,5\n")
    assert read_table(path).iloc[[0, -1]].to_numpy().tolist() == [[1200, 2], [3, 4.5]]


@pytest.mark.parametrize("form", ["({})", "{}-", "${}", "{} %", "\N{FULLWIDTH DIGIT ONE}{}"])
def test_numbers_in_another_dress_never_pass_for_categories(read, form):
    for cells in (["1.5", form.format(2), form.format(3)], [form.format(n) for n in range(1, 30)]):
        with pytest.raises(ValueError, match=r"line [23]: column 'a' holds numbers"):
            read("a,b\n" + "".join(f"{cell},1\n" for cell in cells))
    assert read(f"a,b\n{form.format(5)},1\n{form.format(10)},2\n")["a"][0] == form.format(5)


@pytest.mark.parametrize("slip", ["#DIV/0!", "about 1.6", "-"])
def test_a_slip_among_a_few_fractions_does_not_make_them_categories(tmp_path, slip):
    path = tmp_path / "few.csv"
    path.write_text(f"height,rooms\n1.85,1\n{slip},2\n1.7,3\n1.55,4+\n")
    with pytest.raises(ValueError, match="line 3: column 'height' holds numbers"):
        read_table(path)
    path.write_text(path.read_text().replace(slip, ""))
    assert read_table(path)["rooms"].tolist() == ["1", "2", "3", "4+"]


def test_an_endless_cell_is_refused_without_quotation_marks_too():
    with pytest.raises(ValueError, match=r"line 2: .* too long"):
        _layout.split("a,b\n1," + "x" * 200_000, ",")


@pytest.mark.parametrize("tops", list(itertools.product(["word", "7"], repeat=4)))
def test_a_header_needs_words_above_most_columns_of_numbers(tops):
    first, body = _layout.Row(1, list(tops)), [_layout.Row(2, ["1", "text", "2", "3"])]
    words = [tops[0], *tops[2:]].count("word")
    if words == 1:
        with pytest.raises(ValueError, match="header or data"):
            _layout._is_header(first, body)
    else:
        assert _layout._is_header(first, body) == (words > 1)


def test_the_signature_can_be_inspected():
    assert "n_jobs" in inspect.signature(read_table).parameters
