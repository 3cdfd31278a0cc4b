import csv
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.impute import SimpleImputer

from kernelrs.io import load, read_metadata, read_table, save, write_libsvm
from kernelrs.svm import SVC

rng = np.random.default_rng(0)
CLASS = np.arange(90) // 30
TABLE = pd.DataFrame(
    {
        "kind": np.array(["=1+1", "007", "wren"])[CLASS],
        "row": np.arange(90),
        "name": [f"bird {k}" for k in rng.permutation(90)],
        "year": 2020,
        "site": np.where(CLASS == 2, "marsh", rng.choice(["wood", "hill", None], 90)),
        "wing": (3000 * CLASS + rng.normal(0, 300, 90)).round(1),
        "mass": np.where(rng.random(90) < 0.1, np.nan, rng.normal(size=90).round(2)),
    }
)


def held_out_score(printed):
    return float(re.search(r"Held-out \w+: (\S+)", printed.out)[1])


def rows_of(path):
    return list(csv.reader(Path(path).read_text().splitlines()))


def test_from_a_raw_table_to_predictions(kernelrs):
    TABLE.to_csv("birds.csv", index=False)
    printed = kernelrs("tune birds.csv m.krs --target kind -b 1")
    assert (
        "Task: classification of column 'kind' (3 classes)" in printed.out and held_out_score(printed) > 0.9
    )
    assert re.findall(r"Dropped column '(\w+)'", printed.out) == ["row", "name", "year"]
    assert "Features: site, wing, mass" in kernelrs("info m.krs").out
    assert "Accuracy = 100%" in kernelrs("predict -b 1 birds.csv m.krs out.csv").out
    expected = rows_of("out.csv")
    assert expected[0] == ["kind", "P(007)", "P(=1+1)", "P(wren)"]
    assert [row[0] for row in expected[1::30]] == ["'=1+1", "'007", "wren"]
    assert load("m.krs").predict(read_table("birds.csv")).tolist() == TABLE.kind.tolist()

    TABLE[["mass", "wing", "site"]].to_csv("shuffled.csv", index=False, sep=";", decimal=",")
    TABLE.drop(columns="kind").to_csv("bare.csv", index=False, header=False)
    for name in ("shuffled.csv", "bare.csv"):
        assert kernelrs(f"predict -b 1 {name} m.krs out.csv").out == ""
        assert rows_of("out.csv") == expected
    Path("one.csv").write_text("wing,mass,site\n6000,,moon\n")
    kernelrs("predict one.csv m.krs out.csv")
    assert rows_of("out.csv") == [["kind"], ["wren"]]
    for content, cause in [("wing,site\n1,a\n", "lacks the model's columns 'mass'"), ("1,2\n", "no names")]:
        Path("bad.csv").write_text(content)
        assert cause in kernelrs("predict bad.csv m.krs out.csv", 1).err


def test_regression_from_a_libsvm_file(kernelrs):
    X = rng.normal(size=(80, 3))
    write_libsvm("data", X, 1000 * np.sin(X[:, 0]) + 5000)
    write_libsvm("narrow", X[:, :2], np.zeros(80))
    printed = kernelrs("tune data m.krs")
    assert "Task: regression" in printed.out and held_out_score(printed) > 0.9
    assert read_metadata("m.krs")["held_out_score"] == pytest.approx(held_out_score(printed), abs=1e-4)
    assert "Mean squared error" in kernelrs("predict narrow m.krs out.csv").out
    assert np.loadtxt("out.csv", skiprows=1).tolist() == load("m.krs").predict(X * [1, 1, 0]).tolist()


@pytest.mark.parametrize(("noise", "flags"), [(0, ""), (1e-3, "--groups who")])
def test_copies_of_random_labels_score_at_chance(kernelrs, noise, flags):
    random, who = np.random.default_rng(1), np.arange(450) % 150
    table = pd.DataFrame(random.normal(size=(150, 5))[who] + noise * random.normal(size=(450, 5)))
    table.add_prefix("x").assign(who=who, y=random.integers(2, size=150)[who]).to_csv("t.csv", index=False)
    assert held_out_score(kernelrs(f"tune t.csv m.krs {flags}")) < 0.75


def test_compare_prints_a_row_per_family(kernelrs):
    TABLE.to_csv("birds.csv", index=False)
    lines = kernelrs("compare birds.csv --target 1 --scoring balanced_accuracy").out.splitlines()
    scores = {words[0]: words[1] for words in map(str.split, lines) if len(words) > 1}
    assert float(scores["SVC"]) > 0.9 > 0.4 > float(scores["baseline"])


def test_a_model_saved_from_python_takes_columns_by_position(kernelrs):
    X = np.c_[CLASS, rng.normal(size=90)] * [9, 1]
    save(SVC().fit(X, CLASS), "m.krs")
    np.savetxt("t.csv", np.c_[X, CLASS], delimiter=",")
    write_libsvm("data", X, CLASS)
    for name in ("t.csv", "data"):
        assert "Accuracy = 100%" in kernelrs(f"predict {name} m.krs out.csv").out


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("--target colour", "no column 'colour'"),
        ("--target kind --task regression", "holds text"),
        ("--target name", "90 classes in 90 rows"),
        ("--target year", "two different values"),
        ("--target kind --scoring best", "--scoring must be one of"),
        ("--target kind --groups year", "needs 10 different rows or groups"),
    ],
)
def test_a_failure_names_its_cause(kernelrs, flags, cause):
    TABLE.to_csv("birds.csv", index=False)
    assert cause in kernelrs(f"tune birds.csv m.krs {flags}", 1).err
    assert not Path("m.krs").exists()


@pytest.mark.parametrize("command", ["compare birds.csv", "tune birds.csv model.krs"])
def test_each_fold_takes_its_medians_from_its_own_rows(kernelrs, command, monkeypatch):
    sizes, fit = [], SimpleImputer.fit
    monkeypatch.setattr(SimpleImputer, "fit", lambda self, X, y=None: sizes.append(len(X)) or fit(self, X))
    TABLE.to_csv("birds.csv", index=False)
    kernelrs(f"{command} --target 1")
    # `compare` fits on four fifths of the rows. `tune` holds a fifth out, and cross-validates on the rest.
    assert max(sizes) == 72 if "compare" in command else min(sizes) < 72


@pytest.mark.parametrize("n_values", [3, 5])
@pytest.mark.parametrize("name", ["cells.csv", "cells.txt"])
def test_rows_that_repeat_by_chance_are_independent(kernelrs, name, n_values):
    X = np.random.default_rng(0).integers(n_values, size=(300, 2))
    y = X.sum(axis=1) % 2
    pd.DataFrame(X, columns=["a", "b"]).assign(y=y).to_csv("cells.csv", index=False)
    write_libsvm("cells.txt", X, y)
    assert held_out_score(kernelrs(f"tune {name} m.krs")) == 1


@pytest.mark.parametrize("kind", [str, bool])
def test_accuracy_of_a_model_from_python_whose_labels_are_not_numbers(kernelrs, kind):
    table = pd.DataFrame({"wing": TABLE["wing"], "kind": np.minimum(CLASS, 1).astype(kind)})
    save(SVC().fit(table[["wing"]].to_numpy(), table["kind"]), "m.krs", metadata={"table": "birds"})
    table.to_csv("birds.csv", index=False)
    assert "Accuracy = 100%" in kernelrs("predict birds.csv m.krs out.csv").out
    assert "Table: birds" in kernelrs("info m.krs").out


@pytest.mark.parametrize("columns", [["wing"], ["wing", "site"]])
@pytest.mark.parametrize("ending", ["\n", "\r\n"])
def test_predictions_line_up_with_rows_of_empty_cells(kernelrs, columns, ending):
    TABLE[columns].assign(y=CLASS).to_csv("birds.csv", index=False)
    kernelrs("tune birds.csv m.krs")
    TABLE[columns].reindex([-1, 0, -1, -1, 40, 80]).to_csv("new.csv", index=False, lineterminator=ending)
    kernelrs("predict new.csv m.krs out.csv")
    assert rows_of("out.csv") == [["y"], [""], ["0"], [""], [""], ["1"], ["2"]]
