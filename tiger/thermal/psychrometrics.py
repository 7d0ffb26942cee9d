"""The wet-bulb temperature, which a cooling tower follows."""

import numpy as np

from tiger.arrays import Floats

SEA_LEVEL_PA = 101_325.0


def standard_pressure_pa(elevation_m: float) -> float:
    """In the standard atmosphere."""
    return float(SEA_LEVEL_PA * (1 - 2.25577e-5 * elevation_m) ** 5.2559)


def saturation_pa(temperature_c: Floats) -> Floats:
    """The pressure of saturated vapour over water, by the Magnus formula."""
    return np.asarray(610.94 * np.exp(17.625 * temperature_c / (temperature_c + 243.04)))


def wet_bulb_c(dry_bulb_c: Floats, vapour_pa: Floats, pressure_pa: Floats) -> Floats:
    """The temperature at which evaporation would saturate the air, found by bisection."""
    humidity = _water_kg_per_kg(vapour_pa, pressure_pa)
    low_c, high_c = dry_bulb_c - 64, dry_bulb_c
    for _ in range(24):
        wet_c = (low_c + high_c) / 2
        saturated = _water_kg_per_kg(saturation_pa(wet_c), pressure_pa)
        # Adiabatic saturation, in kJ for each kilogram of dry air.
        evaporated = (2501 - 2.326 * wet_c) * saturated - 1.006 * (dry_bulb_c - wet_c)
        too_warm = evaporated > humidity * (2501 + 1.86 * dry_bulb_c - 4.186 * wet_c)
        low_c, high_c = np.where(too_warm, low_c, wet_c), np.where(too_warm, wet_c, high_c)
    return (low_c + high_c) / 2


def _water_kg_per_kg(vapour_pa: Floats, pressure_pa: Floats) -> Floats:
    return 0.621945 * vapour_pa / (pressure_pa - vapour_pa)
