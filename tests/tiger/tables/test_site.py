import numpy as np
import pytest

from tests.support import shared
from tiger.errors import InputError
from tiger.site.recirculation import fraction_from_rise
from tiger.tables.site import PRESETS, load_site

SITE = """\
[room]
rows = 1
racks_per_row = 1
nodes_per_rack = 2

[[nodes]]
count = 2
"""


def load(tmp_path, content=SITE, **overrides):
    (tmp_path / "s.toml").write_bytes(content.encode() if isinstance(content, str) else content)
    return load_site(tmp_path / "s.toml", overrides)


def with_matrix(tmp_path, content, kind):
    (tmp_path / "m.txt").write_text(content)
    return load(tmp_path, **{"room.recirculation": {"file": "m.txt", "kind": kind}})


@pytest.mark.parametrize(
    ("name", "nodes", "disks"),
    [("paper", 50, 1_200), ("archive", 50, 1_200), ("small", 6, 24), ("compute", 50, 0)],
)
def test_reference_sites_load_unchanged(name, nodes, disks):
    site = load_site(shared(f"sites/{name}.toml"))
    assert (len(site.nodes), site.volumes.members.sum()) == (nodes, disks)
    assert site.rise_c_per_w.shape == (nodes, nodes)


def test_the_public_matrix_reads_the_same_as_either_kind(tmp_path):
    site = load_site(shared("sites/paper.toml"))
    assert (site.rise_c_per_w == np.loadtxt(shared("data/matrix/D15.txt"))).all()
    np.savetxt(tmp_path / "a.csv", fraction_from_rise(site.rise_c_per_w, site.nodes.airflow_m3_s))
    source = {"room.recirculation": {"file": str(tmp_path / "a.csv"), "kind": "fraction"}}
    again = load_site(shared("sites/paper.toml"), source)
    np.testing.assert_allclose(again.rise_c_per_w, site.rise_c_per_w, atol=1e-12)


@pytest.mark.parametrize("preset", sorted(path.stem for path in PRESETS.glob("*.toml")))
def test_presets_load_by_name(preset):
    assert len(load_site(preset).nodes) > 0


def test_a_site_saved_on_windows(tmp_path):
    assert len(load(tmp_path, "\ufeff" + SITE.replace("\n", "\r\n")).nodes) == 2


def test_overrides_reach_tables_and_lists(tmp_path):
    site = load(tmp_path, **{"power.idle_timeout_s": "2m", "nodes.0.base_w": 9})
    assert (site.spec.power.idle_timeout_s, site.nodes.base_w[1]) == (120, 9)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "room: is missing"),
        (SITE.replace("rows = 1", "rows = "), "line 2"),
        (SITE.replace("rows = 1", "row = 1"), "room: unknown key 'row'; did you mean 'rows'"),
        (SITE + "[cooling]\nfan = 1", "unknown key 'fan'; the choices are cop_curve, initial"),
        (SITE.replace("rows = 1", "rows = 0"), "room.rows: should be greater .* 1, but is 0"),
        (SITE.replace("[[nodes]]", "[nodes]"), r"nodes: should be a list; .*\[\[nodes\]\]"),
        (SITE.replace("count = 2", "count = 3"), r"3 nodes, but \[room\] holds 2"),
        (SITE + "base_w = nan", "nodes.0.base_w: should be a finite number"),
        (SITE + "base_w = 1e308", "nodes.0.base_w: should be less than"),
        (SITE + "airflow_m3_s = 1e-300", "nodes.0.airflow_m3_s: should be greater than"),
        (SITE.replace("rows = 1", f"rows = {10**25}"), "room.rows: should be less than"),
        (SITE + 'disk = "big"', "nodes.0.disk: unknown disk 'big'"),
        (SITE + '[cooling]\nsupply_c = "warm"', "cooling.supply_c: should .*'warm'"),
        (SITE + '[power]\nidle_timeout_s = "soon"', "idle_timeout_s: 'soon' is not a duration"),
        ((SITE + "# 25 °C").encode("cp1252"), "line 8 is not UTF-8"),
    ],
)
def test_a_bad_site_names_the_cause_and_the_place(tmp_path, content, message):
    with pytest.raises(InputError, match=rf"s\.toml: .*{message}"):
        load(tmp_path, content)


def test_an_absent_site_lists_the_presets():
    with pytest.raises(InputError, match=r"smal: no such site file; the presets are .*small"):
        load_site("smal")


def test_a_matrix_set_on_a_preset_is_found_in_the_working_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    np.savetxt("m.txt", np.eye(6) / 1_000)
    site = load_site("small", {"room.recirculation": {"file": "m.txt", "kind": "rise"}})
    assert (site.rise_c_per_w == np.eye(6) / 1_000).all()


def test_a_matrix_of_the_wrong_kind_is_refused(tmp_path):
    with pytest.raises(InputError, match=r'row 2 is too large .* kind = "fraction"'):
        with_matrix(tmp_path, "0.1 0.1\n0.2 0.1\n", "rise")
    with pytest.raises(InputError, match="row 2 shares out all"):
        with_matrix(tmp_path, "0.1 0.1\n0.6 0.4\n", "fraction")
