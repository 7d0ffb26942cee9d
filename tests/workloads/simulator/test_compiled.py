import gc
from typing import NamedTuple

import numpy as np
import pytest

from workloads.simulator import compiler
from workloads.simulator.compiled import kernel

FEE = 0


class Ledger(NamedTuple):
    amounts: np.ndarray
    totals: np.ndarray


def book(ledger, scale, row):
    if row >= len(ledger.amounts):
        raise IndexError
    for amount in ledger.amounts[row]:
        ledger.totals[0].entries += 1
        ledger.totals[0].value += scale * amount


def booked(function, amounts, scale, row):
    totals = np.zeros(1, [("entries", "i8"), ("value", "f8")])
    function(Ledger(amounts, totals), scale, row)
    return totals.item()


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    return tmp_path / "cache"


def test_each_type_and_layout_of_argument_gets_code_of_its_own():
    amounts, compiled = np.arange(12).reshape(3, 4), kernel(book)
    for given in (amounts, amounts.T, amounts[:, ::-2], amounts.astype(np.float32)):
        assert booked(compiled, given, -0.5, 1) == (len(given[1]), -0.5 * given[1].sum())
    assert booked(compiled, amounts, 2, 2) == (4, 76)
    gc.collect()
    with pytest.raises(RuntimeError, match="book failed"):
        booked(compiled, amounts, 2, 3)


def test_code_is_compiled_once(monkeypatch):
    assert booked(kernel(book), np.ones((1, 3)), 2.0, 0) == (3, 6)
    monkeypatch.delattr(compiler, "compile_kernel")
    assert booked(kernel(book), np.ones((1, 2)), 4.0, 0) == (2, 8)


def test_a_cache_that_cannot_be_written_only_costs_time(cache):
    cache.write_text("a file in the folder's place")
    assert booked(kernel(book), np.ones((1, 3)), 2.0, 0) == (3, 6)


@pytest.mark.parametrize(
    "damage", [lambda kept: b"", lambda kept: kept[:-900], lambda kept: kept[:-900] + bytes(900)]
)
def test_damaged_code_is_compiled_again(cache, monkeypatch, damage):
    booked(kernel(book), np.ones((1, 3)), 2.0, 0)
    (path,) = (cache / "tiger").iterdir()
    path.write_bytes(damage(path.read_bytes()))
    assert booked(kernel(book), np.ones((1, 3)), 2.0, 0) == (3, 6)
    monkeypatch.delattr(compiler, "compile_kernel")
    assert booked(kernel(book), np.ones((1, 3)), 2.0, 0) == (3, 6)


def test_code_is_compiled_again_when_a_constant_changes(monkeypatch):
    for fee in (1, 2):
        monkeypatch.setitem(globals(), "FEE", fee)

        def charge(totals):
            totals[0] += FEE

        kernel(charge)(totals := np.zeros(1))
        assert totals[0] == fee


def test_code_from_a_run_with_numbas_switches_serves_no_other(cache, monkeypatch):
    booked(kernel(book), np.ones((1, 3)), 2.0, 0)
    monkeypatch.setenv("NUMBA_BOUNDSCHECK", "0")
    booked(kernel(book), np.ones((1, 3)), 2.0, 0)
    assert len(list((cache / "tiger").iterdir())) == 2
