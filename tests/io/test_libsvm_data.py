import gzip
import os

import numpy as np
import pytest
import scipy.sparse as sp
from mutations import mutations
from numpy.testing import assert_array_equal
from sklearn.datasets import load_svmlight_file

from kernelrs import _files
from kernelrs.io import read_libsvm, write_libsvm


@pytest.fixture
def path(tmp_path):
    return tmp_path / "data"


@pytest.mark.parametrize("suffix", ["", ".gz", ".bz2", ".xz"])
@pytest.mark.parametrize("form", [np.asarray, np.float32, sp.csr_array, sp.coo_matrix])
def test_every_bit_survives(path, suffix, form):
    rng = np.random.default_rng(0)
    X = form(rng.normal(size=(30, 6)) * 10.0 ** rng.integers(-30, 30, (30, 6)) * [0, 1, 1, 0, 1, 1])
    y = rng.normal(size=30)
    write_libsvm(path.with_suffix(suffix), X, y)
    read, labels = read_libsvm(path.with_suffix(suffix))
    assert_array_equal(read.toarray(), sp.csr_array(X).toarray())
    assert_array_equal(labels, y)


@pytest.mark.parametrize("n_jobs", [1, 3])
def test_a_file_of_many_pieces_matches_scikit_learns_reader(path, n_jobs):
    X = sp.random_array((3000, 500), density=0.02, random_state=0)
    write_libsvm(path, X, np.arange(3000), qid=np.arange(3000) // 7, zero_based=True, n_jobs=n_jobs)
    ours = read_libsvm(path, zero_based=True, return_qid=True, n_jobs=n_jobs)
    theirs = load_svmlight_file(path, zero_based=True, query_id=True)
    assert (ours[0] != theirs[0]).nnz == (ours[0] != X).nnz == 0
    assert_array_equal(ours[1:], theirs[1:])


def test_the_forms_that_files_come_in(path):
    path.write_bytes(b"\xef\xbb\xbf# title\r\n+1 qid:3 3:.5\t1:2e0 # note\r\n\r\n-1.5")
    X, y = read_libsvm(path, n_features=4)
    assert X.toarray().tolist() == [[2, 0, 0.5, 0], [0, 0, 0, 0]] and y.tolist() == [1, -1.5]
    with pytest.raises(ValueError, match="only 1 of its 2 samples have a qid"):
        read_libsvm(path, return_qid=True)
    with pytest.raises(ValueError, match="has 3 features, but n_features is 2"):
        read_libsvm(path, n_features=2)


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("1 0:1", "indices start at 1"),
        ("1 2:1 1:1 2:0", "index 2 appears twice"),
        ("1 268435457:1", "above the limit"),
        ("1 1:nan", "1:nan"),
        ("1 1:1e999", "1:1e999"),
        ("1 1:2,5", "1:2,5"),
        ("1 1:", '"1:"'),
        ("1,2 1:1", '"1,2"'),
        ("1 qid:x", "qid:integer"),
        ("1\0 \0", "UTF-16"),
    ],
)
def test_a_bad_line_is_named(path, line, cause):
    path.write_text(f"1 1:1\n\n{line}\n")
    with pytest.raises(ValueError, match=f"data: line 3: .*{cause}"):
        read_libsvm(path)


def test_an_endless_line_is_refused(path):
    path.touch()
    os.truncate(path, 2**27 + 1)
    with pytest.raises(ValueError, match="line 1: it is longer than the limit"):
        read_libsvm(path)


def test_damaged_and_explosive_archives_are_refused(path, monkeypatch):
    path, packed = path.with_suffix(".gz"), gzip.compress(b"1 1:1\n" * 200_000)
    for content in (packed[:-20], packed[:30] + b"\xff" * 9 + packed[39:], b"1 1:1\n"):
        path.write_bytes(content)
        with pytest.raises(ValueError, match="not an intact"):
            read_libsvm(path)
    path.write_bytes(packed)
    monkeypatch.setattr(_files, "_UNPACKED_BYTES", 1000)
    with pytest.raises(ValueError, match="unpacks to over 200 times"):
        read_libsvm(path)


@pytest.mark.parametrize(
    ("X", "y", "cause"),
    [
        ([[np.nan]], [1], "NaN"),
        ([[1]], ["a"], "no text"),
        ([[1]], [1, 2], "y has 2"),
        ([[1]], [2**53 + 1], "represent"),
    ],
)
def test_a_failed_write_keeps_the_old_file(path, X, y, cause):
    path.write_text("old")
    with pytest.raises(ValueError, match=cause):
        write_libsvm(path, X, y)
    assert [file.read_text() for file in path.parent.iterdir()] == ["old"]


def test_fuzzed_text_is_refused_by_line_or_read_as_python_reads_it(path):
    accepted = 0
    for text in mutations(b"+1 1:0.5 3:-2e3\n-1 qid:2 10:7 2:1 # note\n0.25\n", 1500):
        path.write_bytes(text)
        try:
            X, y = read_libsvm(path)
        except ValueError as error:
            assert ": line " in str(error) or "no samples" in str(error)
            continue
        lines = [line.partition(b"#")[0].split() for line in text.removeprefix(b"\xef\xbb\xbf").splitlines()]
        assert y.tolist() == [float(words[0]) for words in lines if words]
        rows = ([word.split(b":") for word in words[1:] if b"qid" not in word] for words in lines)
        pairs = [pair for row in rows for pair in sorted((int(a) - 1, float(b)) for a, b in row)]
        assert list(zip(X.indices, X.data, strict=True)) == pairs
        accepted += 1
    assert accepted > 200


@pytest.mark.parametrize("suffix", [".gz", ".bz2", ".xz"])
def test_a_file_that_is_compressed_in_pieces_reads_whole(tmp_path, monkeypatch, suffix):
    monkeypatch.setattr("kernelrs._files._PIECE_BYTES", 1000)
    X, path = np.random.default_rng(0).normal(size=(100, 3)), tmp_path / f"data{suffix}"
    write_libsvm(path, X, np.arange(100), n_jobs=3)
    assert (read_libsvm(path)[0].toarray() == X).all()
