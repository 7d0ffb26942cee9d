"""Reads a site file or a shipped preset."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from tiger.errors import InputError
from tiger.site.description import check_whole
from tiger.site.model import Site
from tiger.site.recirculation import air_w_per_k, rise_from_fraction
from tiger.site.spec import SiteSpec
from tiger.tables.matrix import read_matrix
from tiger.tables.toml import checked, find_toml, read_toml
from tiger.topology.model import NODES_MAX

PRESETS = Path(__file__).parent.parent / "presets"

# Fractions that were worked out from measured rises have small negative entries.
_FRACTION_MIN = -0.05
# An inlet's rise over that across its own node. Above this, 95% of the air would never be cooled.
_GAIN_MAX = 20.0


def site_path(site: str | Path) -> Path:
    return find_toml(site, PRESETS, "site")


def site_folder(site: str | Path) -> Path:
    """Where the site's relative paths start. In a preset they can only have come from `--set`."""
    folder = site_path(site).parent
    return Path.cwd() if folder == PRESETS else folder


def load_site(
    site: str | Path, overrides: Mapping[str, Any] | None = None, *, whole: bool = True
) -> Site:
    """Load a file or preset. `overrides` sets dotted keys, such as `power.idle_timeout_s`.

    A running cluster's file need not be `whole`: commands may have added nodes and disks that
    it counts on, and it is checked against those when it is applied.
    """
    path = site_path(site)
    tables = read_toml(path)
    try:
        for key, value in (overrides or {}).items():
            set_key(tables, key, value)
        loaded = Site(checked(SiteSpec, tables))
        if whole:
            check_whole(loaded.spec, loaded.topology)
    except InputError as error:
        raise InputError(f"{path}: {error}") from None
    return _with_matrix(loaded, site, whole)


def set_key(tables: Any, key: str, value: Any) -> None:
    *parents, last = key.split(".")
    try:
        for name in parents:
            tables = tables[int(name)] if isinstance(tables, list) else tables.setdefault(name, {})
        tables[last] = value
    except (AttributeError, IndexError, TypeError, ValueError):
        raise InputError(f"{key} is not a key of the site") from None


def _with_matrix(site: Site, name: str | Path, whole: bool) -> Site:
    """A running cluster's nodes come and go, so its matrix may be of any size that fits."""
    if (source := site.spec.room.recirculation) is None:
        return site
    room, nodes = site.spec.room, site.nodes
    path, slots = site_folder(name) / Path(source.file).expanduser(), min(room.slots, NODES_MAX)
    sizes = {source.slots or slots, slots} if whole else range(1, slots + 1)
    minimum = 0.0 if source.kind == "rise" else _FRACTION_MIN
    matrix, hosts = read_matrix(path, site.hosts, minimum, sizes, strict=whole and not source.slots)
    site = replace(site, given_rise_c_per_w=matrix, given_hosts=tuple(hosts))
    # An empty slot is taken to have held a usual node.
    airflow_m3_s = np.full(len(matrix), np.median(nodes.airflow_m3_s))
    covered = site.given_rows >= 0
    airflow_m3_s[site.given_rows[covered]] = nodes.airflow_m3_s[covered]
    if source.kind == "rise":
        gain = matrix.sum(axis=1) * air_w_per_k(airflow_m3_s)
        if gain.max() > _GAIN_MAX:
            raise InputError(
                f"{path}: row {gain.argmax() + 1} is too large for a rise in K/W; "
                'for shares of outlet heat, set kind = "fraction"'
            )
        return site
    if (over := np.flatnonzero(matrix.sum(axis=1) >= 1)).size:
        raise InputError(f"{path}: row {over[0] + 1} shares out all of its node's heat, or more")
    return replace(site, given_rise_c_per_w=rise_from_fraction(matrix, airflow_m3_s))
