import numpy as np
import pytest

from tiger.errors import InputError
from tiger.units import DAY_S
from workloads import DELETE, READ, WRITE, Archive


@pytest.mark.parametrize("files", [1, 150, 200_000])
def test_only_files_that_are_there_are_read(files):
    workload = Archive(files, files * 10**9, 30 * DAY_S, sessions_per_day=20)
    trace, table = workload.trace(), workload.files_table()
    assert table["size_bytes"].sum() == pytest.approx(files * 10**9)
    there = set(range(len(table)))
    for _, op, file, _ in trace.rows():
        assert (file in there) == (op != WRITE)
        (there.discard if op == DELETE else there.add)(file)


def test_young_folders_are_read_most_and_in_runs():
    trace = Archive(400_000, 10**15, seed=1).trace()
    requests = next(trace.batches())
    reads = requests.take((requests.op == READ) & (requests.file < 400_000))
    assert np.median(-trace.modified_s[reads.file]) < np.median(-trace.modified_s) / 5
    assert np.isin(reads.file + 1, reads.file).mean() > 0.9


def test_a_value_out_of_range_is_named():
    with pytest.raises(InputError, match="stray_share is 2"):
        Archive(stray_share=2)
