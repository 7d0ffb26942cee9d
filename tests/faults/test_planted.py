"""Proof that the simulation can fail."""

from contextlib import suppress

import pytest

from tests.faults.planted import FAULTS
from tests.faults.simulation import simulate

SEEDS_MAX = 200


@pytest.mark.parametrize("name", FAULTS)
def test_a_planted_fault_is_caught_by_a_seed_that_passes_without_it(monkeypatch, name):
    scenario, parity, flash, first_seed, plant = FAULTS[name]
    with monkeypatch.context() as planted, pytest.raises(AssertionError) as caught:
        plant(planted.setattr)
        for seed in range(first_seed, first_seed + SEEDS_MAX):
            with suppress(LookupError, TypeError, ValueError):  # only the judge's verdict counts
                simulate(seed, scenario, parity, flash)
    print(f"{name}: caught by seed {seed}: {str(caught.value)[:60]}")
    simulate(seed, scenario, parity, flash)
