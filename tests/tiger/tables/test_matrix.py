import numpy as np
import pytest
import scipy.io
import scipy.sparse

from tiger.errors import InputError
from tiger.tables.matrix import read_matrix, write_matrix

MATRIX = [[0.1, 0.2, 0.0], [0.4, 0.5, 0.6], [0.7, 0.0, 0.9]]
PLAIN = "0.1 0.2 0\n0.4 0.5 0.6\n0.7 0 0.9\n"
CSV = PLAIN.replace(" ", ",")
HOSTS = ["10.0.0.1", "10.0.0.2", "rack-3"]
UNNAMED = ["node0", "node1", "node2"]
ADDRESSED = "RACK-3 0.9 0.7 0\n10.0.0.1 0 0.1 0.2\n10.0.0.2 0.6 0.4 0.5\n"


def read(tmp_path, content, hosts=HOSTS):
    (tmp_path / "m.txt").write_bytes(content.encode())
    return read_matrix(tmp_path / "m.txt", hosts).values.tolist()


@pytest.mark.parametrize(
    "content",
    [
        PLAIN,
        CSV,
        "\ufeff" + CSV.replace("\n", ",\r\n"),
        CSV.replace(",", ", "),
        PLAIN.replace(" ", "\t").replace(".", ","),
        PLAIN.replace(" ", ";").replace(".", ","),
        "# K/W\n\n" + PLAIN.replace("\n", "\n\n"),
        "Room 4\n" + PLAIN,
        "Measured in hall 4\n" + PLAIN,
        "0,1,2\n" + CSV,
        "a,b,c\n" + CSV,
        ",0,1,2\n0,0.1,0.2,0\n1,0.4,0.5,0.6\n2,0.7,0,0.9\n",
        ADDRESSED,
        CSV.replace(",", "|"),
        "0,100e+00 2,000e-01 0\n0,4 0,5 0,6\n0,7 0 0,9\n",
        "rack-3,10.0.0.1,10.0.0.2\nK/W,K/W,K/W\n0.9,0.7,0\n0,0.1,0.2\n0.6,0.4,0.5\n",
        ",10.0.0.1,10.0.0.2,rack-3\nrack-3,.7,0,.9\n10.0.0.1,.1,.2,0\n10.0.0.2,.4,.5,.6\n",
        "rack-3,10.0.0.1,10.0.0.2\n0.9,0.7,0\n0,0.1,0.2\n0.6,0.4,0.5\n",
    ],
)
def test_text_forms(tmp_path, content):
    assert read(tmp_path, content) == MATRIX


def test_addressed_rows_keep_their_order_where_the_site_names_no_hosts(tmp_path):
    assert read(tmp_path, ADDRESSED, UNNAMED)[0] == [0.9, 0.7, 0.0]


def test_one_node(tmp_path):
    assert read(tmp_path, "0.5\n", ["node0"]) == [[0.5]]


def test_numpy_and_matrix_market(tmp_path):
    np.save(tmp_path / "m.npy", MATRIX)
    scipy.io.mmwrite(tmp_path / "dense.mtx", np.array(MATRIX))
    scipy.io.mmwrite(tmp_path / "sparse.mtx", scipy.sparse.coo_array(MATRIX))
    for name in ("m.npy", "dense.mtx", "sparse.mtx"):
        assert read_matrix(tmp_path / name, HOSTS).values.tolist() == MATRIX


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "has no rows"),
        ("1 2\n3 4\n", "is 2 x 2, but the site has 3 nodes"),
        ("1 2 3 4\n" * 4, "is 4 x 4, but the site has 3 nodes"),
        (PLAIN.replace("0.5 ", ""), "line 2 has 2 numbers, but the first has 3"),
        (PLAIN.replace("0.5", "nan"), "line 2, column 2: 'nan' is not a number"),
        (PLAIN.replace("0.1", "nan"), "line 1, column 1: 'nan' is not a number"),
        (CSV.replace("0.5", ""), "line 2, column 2: '' is not a number"),
        (PLAIN.replace("0.6", "-0.001"), "row 2, column 3: -0.001 is negative"),
        (ADDRESSED.replace("RACK", "shelf"), "'shelf-3', but none for the site's host 'rack-3'"),
        ("rack-4,10.0.0.1,10.0.0.2\n" + CSV, "its header has no column for 'rack-3'"),
        (ADDRESSED.replace("10.0.0.2", "10.0.0.1"), "has two rows for '10.0.0.1'"),
        ("%%MatrixMarket matrix coordinate real general\n9999999 9999999 0\n", "is 9999999 x"),
        ("%%MatrixMarket matrix coordinate real general\n3 3 1\n1 x 1\n", "Line 3"),
    ],
)
def test_a_bad_matrix_names_the_cause_and_the_place(tmp_path, content, message):
    with pytest.raises(InputError, match=rf"m\.txt: .*{message}"):
        read(tmp_path, content)


def test_a_missing_or_damaged_file(tmp_path):
    with pytest.raises(InputError, match="no such matrix file"):
        read_matrix(tmp_path / "m.npy", HOSTS)
    (tmp_path / "m.npy").write_text(PLAIN)
    with pytest.raises(InputError, match=r"m\.npy"):
        read_matrix(tmp_path / "m.npy", HOSTS)


@pytest.mark.parametrize("suffix", [".txt", ".csv", ".CSV.gz", ".zst", ".npy", ".mtx"])
def test_a_written_matrix_reads_back(tmp_path, suffix):
    matrix, path = np.array([[0, 1.5e-4], [2e-5, 3e-4]]), tmp_path / f"rise{suffix}"
    write_matrix(path, matrix)
    assert read_matrix(path, ["a", "b"]).values == pytest.approx(matrix)
