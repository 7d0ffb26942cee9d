from itertools import product

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from pytest import approx

from tiger.errors import InputError
from tiger.site.model import Site
from tiger.tables.site import load_site
from tiger.thermal.cooling import cool, recommend, safe_supply_c
from tiger.thermal.plant import room, water
from tiger.thermal.plant.controls import Fixed, budget, optimal
from tiger.thermal.plant.design import Design
from tiger.thermal.plant.operation import operate
from tiger.thermal.psychrometrics import saturation_pa, wet_bulb_c

CONTROLS = [Fixed(18), Fixed(22), Fixed(26), budget, optimal]
PUMP_W_PER_W_K = 223_390 / 0.65 / 4.186e6


def pod(coolers=3, **keys):
    """The pod's servers, two to a rack."""
    size = {"room.nodes_per_rack": 2, "nodes.0.count": 4 * coolers}
    return load_site("pod", size | {key.replace("__", "."): value for key, value in keys.items()})


def hours(site, count, seed=0):
    """Uneven loads, and every kind of weather."""
    random = np.random.default_rng(seed)
    busy = random.random((count, len(site.nodes))) ** random.uniform(0.05, 4, (count, 1))
    base_w = site.nodes.base_w
    return base_w + busy * (site.peak_node_w - base_w), random.uniform(-12, 28, count)


def one_hour(site, control, node_w, wet_c):
    return operate(Design(site), control, np.full((1, len(site.nodes)), node_w), np.array([wet_c]))


def test_one_cooler_in_winter_by_hand():
    site = pod(1, plant__fan_speeds=[1], plant__water_min_c=12, plant__water_max_c=12)
    run = one_hour(site, Fixed(22), 738.0, -5.0)
    leakage_w = 4 * 0.04 * 738 * 2 ** ((22 + 38 - 85) / 20)
    heat_w = 4 * 738 + leakage_w + 4 * 0.04 * 738 + 800 * 0.32
    air_rise_c = heat_w / (1.19 * 1005 * 0.32)
    mean_water_c = 22 + air_rise_c - air_rise_c / (1 - np.exp(-0.9))
    assert run.cpu_c[0] == approx(60)
    assert run.leakage_w == approx(leakage_w)
    assert run.hot_water_c[0] == approx(2 * mean_water_c - 12)
    assert run.water_heat_w == approx(heat_w * (1 + PUMP_W_PER_W_K / (2 * (mean_water_c - 12))))
    assert run.free_cooling and run.chiller_w == 0


@pytest.mark.parametrize("control", CONTROLS)
def test_the_heat_balance_closes_at_each_stage(control):
    site = pod()
    node_w, wet_c = hours(site, 300)
    run = operate(Design(site), control, node_w, wet_c)
    assert 0 < run.free_cooling.sum() < 300

    spent_w = node_w.sum(axis=1) + run.leakage_w + run.server_fan_w + run.cooler_fan_w
    water_rise_c = run.hot_water_c - run.cold_water_c[:, None]
    coil_w = run.water_w_per_k * water_rise_c
    assert_allclose(coil_w.sum(axis=1), spent_w)

    # The air gives up that heat through a coil of the stated size, and is never below the water.
    air_w_per_k = 1.19 * 1005 * 0.32 * run.fan_speed
    outlet_c = run.inlet_c + coil_w / air_w_per_k
    effectiveness = 1 - np.exp(-0.9 * run.fan_speed**-0.4)
    coil_could_w = effectiveness * air_w_per_k * (outlet_c - run.hot_water_c + water_rise_c / 2)
    pinched = np.isclose(run.hot_water_c, outlet_c)
    assert_allclose(coil_could_w[~pinched], coil_w[~pinched])
    assert (coil_could_w >= coil_w - 1e-6).all() and (run.hot_water_c <= outlet_c + 1e-9).all()

    indoor_pump_w = PUMP_W_PER_W_K * run.water_w_per_k.sum(axis=1)
    assert_allclose(run.water_heat_w, spent_w + indoor_pump_w)
    assert_allclose(run.pump_w, indoor_pump_w + PUMP_W_PER_W_K * run.tower_heat_w / 5)
    assert_allclose(run.tower_heat_w, run.total_w - run.tower_fan_w)

    free = run.free_cooling
    assert (run.tower_cold_c > wet_c).all()
    assert (run.tower_cold_c[free] + 1.5 <= run.cold_water_c[free] + 1e-9).all()


def test_the_chiller_obeys_equations_4_and_5_at_the_tower_water_that_it_warms():
    design = Design(pod())
    heat_w, water_c, wet_c = np.array([9_000.0]), np.array([8.0]), np.array([24.0])
    run = water.chilled(design, heat_w, water_c, wet_c, 0.7)
    cop = 0.5 * (273.15 + 6.5) / (run.tower_cold_c + 5 + 1.5 - 6.5)
    assert run.chiller_w == approx(0.03 * design.chiller_capacity_w + heat_w / cop)
    assert 2 < heat_w / run.chiller_w < 8


def test_the_tower_meets_its_design_point_and_does_worse_in_the_cold():
    design = Design(pod(plant__pump_pressure_pa=0))
    heat_w, wet_c = np.full(2, design.tower_capacity_w), np.array([25.5, 7.5])
    run = water.free_cooling(design, heat_w, np.zeros(2), wet_c)
    assert_allclose(run.tower_cold_c - wet_c, [2.5, 5])
    assert_allclose(run.tower_fan_w / heat_w, 0.2 * 745.7 / 3_516.9, rtol=1e-3)


@settings(max_examples=25)
@given(st.integers(0, 2**32), st.floats(0.01, 0.2), st.floats(75, 90))
def test_optimal_matches_exhaustive_search(seed, leakage, cpu_max_c):
    site = pod(plant__leakage_share=leakage, plant__cpu_max_c=cpu_max_c, plant__water_step_c=2)
    design, (node_w, wet_c) = Design(site), hours(site, 1, seed)
    table = room.settings(design, node_w)
    coolers = np.arange(3)
    every = np.array(list(product(*(np.flatnonzero(row == 0) for row in table.excess[0]))))
    totals_w = []
    for water_c in design.waters_c:
        served = every[(table.water_max_c[0, coolers, every] >= water_c).all(axis=1)]
        with_pump_w = table.heat_w + PUMP_W_PER_W_K * room.water_w_per_k(design, table, water_c)
        heat_w = with_pump_w[0, coolers, served].sum(axis=1)
        ways = [water.chilled(design, heat_w, water_c, wet_c, s) for s in design.keys.tower_speeds]
        for way in [*ways, water.free_cooling(design, heat_w, water_c, wet_c)]:
            total_w = heat_w + way.chiller_w + way.tower_fan_w + way.tower_pump_w
            totals_w += total_w[way.possible].tolist()
    assert operate(design, optimal, node_w, wet_c).total_w == approx(min(totals_w), rel=1e-12)


@pytest.mark.parametrize(
    "site", [pod(), pod(plant__leakage_share=0.2), load_site("small", {"cooling.model": "plant"})]
)
def test_optimal_never_uses_more_power_in_any_hour(site):
    design, (node_w, wet_c) = Design(site), hours(site, 1_000)
    *others, best = (operate(design, control, node_w, wet_c).total_w for control in CONTROLS)
    assert (best <= np.min(others, axis=0) * (1 + 1e-12)).all()
    assert all((best < other - 1e-6).any() for other in others[:2])


@pytest.mark.parametrize("control", CONTROLS)
def test_no_control_passes_the_cpu_limit(control):
    site = pod(plant__cpu_max_c=60)
    node_w, wet_c = hours(site, 200)
    run = operate(Design(site), control, node_w, wet_c)
    rise_c = (18 + 20 * (node_w - 450) / 288) / np.sqrt(run.fan_speed.repeat(4, axis=1))
    assert (run.inlet_c.repeat(4, axis=1) + rise_c).max() <= 60
    assert run.coolers_cope.all()


@pytest.mark.parametrize("control", CONTROLS)
def test_no_control_passes_a_disk_limit(control):
    disk = load_site("small").spec.nodes[0].disk
    site = load_site("small", {f"disks.{disk}.temperature_max_c": 33})
    run = operate(Design(site), control, *hours(site, 200))
    assert (run.inlet_c + 10 / np.sqrt(run.fan_speed)).max() <= 33 + 1e-9
    assert run.coolers_cope.all()


def test_a_fixed_inlet_speeds_the_fans_and_only_then_gives_way():
    def setting(node_w, **keys):
        run = one_hour(pod(1, **keys), Fixed(26), node_w, 10.0)
        return run.inlet_c.item(), run.fan_speed.item()

    assert setting(450.0) == (26, 0.4)
    assert setting(738.0) == (26, 0.55)
    assert setting(738.0, plant__cpu_max_c=61) == (22, 1)


def test_budget_takes_free_cooling_when_it_can_and_the_warmest_water_in_a_heat_wave():
    winter, summer = (one_hour(pod(), budget, 600.0, wet_c) for wet_c in (5.0, 26.0))
    assert winter.free_cooling and not summer.free_cooling
    assert (summer.inlet_c == 26).all()


def test_budget_warms_the_water_no_further_once_the_cop_is_at_its_best():
    design, wet_c = Design(pod(1, plant__free_cooling=False)), np.array([8.0])
    chosen = budget(design, room.settings(design, np.full((1, 4), 738.0)), wet_c)
    water_c = chosen.water_max_c.item() - np.array([0, 2])  # This inlet's, and the next colder's.
    cop = 4 * 738 / water.chilled(design, np.array(4 * 738.0), water_c, wet_c, 1).chiller_w
    assert chosen.inlet_c < 26 and cop[0] == approx(8) and cop[1] < 8


@pytest.mark.parametrize("key", ["cooler_capacity_w", "chiller_capacity_w", "tower_capacity_w"])
def test_a_plant_that_is_too_small_is_overheated_with_finite_power(key):
    site = pod(**{f"plant__{key}": 500})
    climate = cool(site, site.peak_node_w)
    assert climate.overheated and 0 < climate.cooling_w < np.inf


@pytest.mark.parametrize("preset", ["pod", "paper", "archive", "small"])
def test_the_default_sizes_cool_every_preset_at_its_peak_in_the_tropics(preset):
    site = load_site(preset, {"cooling.model": "plant"})
    climate = cool(site, site.peak_node_w, 30.0)
    assert not climate.overheated and climate.inlet_c.max() <= site.spec.room.redline_c


def test_cool_takes_one_load_or_any_stack():
    site = pod()
    node_w = hours(site, 6)[0]
    stack, single = cool(site, node_w.reshape(2, 3, -1)), cool(site, node_w[4])
    assert stack.inlet_c.shape == (2, 3, 12) and single.cooling_w.shape == ()
    assert_allclose([stack.cooling_w[1, 1], stack.it_w[1, 1]], [single.cooling_w, node_w[4].sum()])
    assert single.it_w + single.cooling_w == approx(recommend(site, node_w[4]).total_w.item())
    assert cool(site, node_w[:0]).cooling_w.shape == (0,)


def test_supply_c_fixes_the_inlets_but_not_the_advice():
    site = pod(cooling__supply_c=21.5)
    climate = cool(site, site.peak_node_w)
    assert (climate.inlet_c == 21.5).all() and climate.allowed_supply_c == 26
    assert (recommend(site, site.peak_node_w).inlet_c == 26).all()
    assert safe_supply_c(pod(plant__cpu_max_c=61)) == 22


def test_a_named_matrix_warms_the_inlets_up_to_the_redline():
    site = Site(pod(1).spec, np.diag([0, 0, 0, 0.005]))
    assert_allclose(cool(site, np.full(4, 600.0), 25.0).inlet_c, [22, 22, 22, 25])


def test_crossed_limits_are_refused():
    with pytest.raises(InputError, match="water_min_c <= water_max_c"):
        pod(plant__water_min_c=20)


@pytest.mark.parametrize(
    ("dry_c", "humidity", "expected_c"),
    [(20, 1, 20), (20, 0.5, 13.8), (30, 0.5, 22), (40, 0.2, 22)],
)
def test_wet_bulb_matches_the_psychrometric_chart(dry_c, humidity, expected_c):
    dry_c = np.array(float(dry_c))
    vapour_pa = humidity * saturation_pa(dry_c)
    assert wet_bulb_c(dry_c, vapour_pa, np.array(101_325)) == approx(expected_c, abs=0.1)
