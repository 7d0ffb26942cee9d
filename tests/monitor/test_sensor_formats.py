import json
from contextlib import suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st

from monitor.commands.sensor import sensor
from monitor.sensors import ipmi, local, prometheus, redfish, smartctl
from monitor.sensors.readout import SensorError
from tests.support import shared, tiger_error, tiger_json


@pytest.fixture
def read_saved(capsys):
    def read(file, **options):
        sensor(file.split("/")[0], file=shared(f"data/sensors/{file}"), json=True, **options)
        return json.loads(capsys.readouterr().out)

    return read


@pytest.mark.parametrize(
    ("file", "expected"),
    [
        ("smartctl/nvme-samsung.json", {"temperature_c": 22}),
        ("smartctl/sas-exos-x18.json", {"temperature_c": 33, "starts": 4, "load_cycles": 54}),
        ("smartctl/sata-exos-x16.json", {"temperature_c": 26, "state": "awake"}),
        ("smartctl/sata-standby.json", {"temperature_c": None, "state": "asleep"}),
        ("smartctl/scrutiny-smart-fail2.json", {"temperature_c": 25, "state": "failed"}),
        ("ipmi/ipmitool-sensor-hp.txt", {"temperature_c": 19}),
        ("redfish/dell-Thermal.json", {"temperature_c": 25}),
        ("redfish/hpe-Thermal.json", {"temperature_c": 20}),
        ("redfish/dell-Power.json", {"temperature_c": None, "power_w": 614}),
        ("redfish/hpe-Power.json", {"temperature_c": None, "power_w": 531}),
    ],
)
def test_public_samples(read_saved, file, expected):
    assert read_saved(file).items() >= expected.items()


@pytest.mark.parametrize(
    ("file", "name", "message"),
    [
        ("smartctl/nonexistent-device.json", "", "missing.*Unable to detect"),
        ("ipmi/ipmitool-sdr-c.txt", "", "name one of 'Temp_Ambient_BP0'.*'Temp_Ambient_FP'"),
        ("ipmi/ipmitool-sensor-hp.txt", "FCB Ambient2", "reads 0"),
        ("ipmi/ipmitool-sensor-hp.txt", "22-LOM", "no reading"),
        ("redfish/hpe-Thermal.json", "25-HD Controller", "no reading"),
        ("redfish/dell-Thermal.json", "Inlet", "name one of .*'System Board Inlet Temp'"),
    ],
)
def test_public_samples_with_no_one_reading(read_saved, file, name, message):
    with pytest.raises(SensorError, match=message):
        read_saved(file, name=name)


def test_the_command(tmp_path):
    saved = tmp_path / "sdr.txt"
    saved.write_text("Ambient A | 21 degrees C | ok\nAmbient B | 24 degrees C | ok\n")
    assert "'Ambient A' (21 °C), 'Ambient B'" in tiger_error("sensor", "ipmi", "--file", saved)
    chosen = tiger_json("sensor", "ipmi", "--file", saved, "--name", "ambient b")
    assert chosen["temperature_c"] == 24


@pytest.mark.parametrize(
    "text",
    [
        "CPU Temp | 50 degrees C | ok\nInlet Temp       | 22 degrees C      | ok\r\n",
        "Temp 1 | 01h | ok  | 55.1 | 22 degrees C\nInlet 2 | 02h | ok | 7.1 | 30 degrees C",
        "Inlet Temp | 22,000 | degrees C | ok | na",
        '"Air ","04h","ok","55.1"," 22 degrees C"',
        "Inlet Temp,22,degrees C,ok\nFan 1,5000,RPM,ok\nInlet 2,,,ns",
        "Inlet Temp,22.000,degrees C,ok,na,-7.000,3.000,42.000,47.000,na",
        "T,22,% degrees C,ok,64.1,Air Inlet,Temperature,,,,,55.000,50.000,,,,-128.000,127.000",
        "Ambient | 22.000 | degrees C | ok | na\nVRM | 40.000 | degrees C | ok | 55.000",
        "PSU1 Inlet | 35 degrees C | ok\nFP_TEMP_SENSOR | 71.6 degrees F | ok",
        "Ambient | 07h | ok | 10.1 | 31 degrees C\nAmbient | 0Eh | ok | 7.1 | 22 degrees C",
        "Sensor ID  : Air (0x4)\n Entity ID : 55.1 (Air Inlet)\n"
        " Sensor Reading : 22 (+/- 1) degrees C\n Status : ok\n\n"
        "Sensor ID  : Core (0x5)\n Entity ID : 3.1\n Sensor Reading : 60 (+/- 0) degrees C\n",
    ],
)
def test_every_layout_of_ipmitool(text):
    assert ipmi.parse(text).choose().temperature_c == 22


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("Inlet Temp | no reading | ns\nExhaust Temp | 30 degrees C | ok", "no reading"),
        ("Air | 01h | ns | 55.1 | Disabled\nBoard Inlet | 02h | ok | 7.1 | 9 degrees C", "no read"),
        ("Inlet Temp | -128 degrees C | cr", "reads -128"),
        ("Inlet Temp | 127 degrees C | ok", "reads 127"),
        ("CPU Temp | 40 degrees C | ok", "name one of 'CPU Temp'"),
        ("Ambient | 31 degrees C | ok\nAmbient | 22 degrees C | ok", "'Ambient #2'"),
        ("Error: Unable to establish IPMI v2 / RMCP+ session", "no temperature"),
    ],
)
def test_ipmi_never_guesses(text, message):
    with pytest.raises(SensorError, match=message):
        ipmi.parse(text).choose()


@pytest.mark.parametrize(
    "resource",
    [
        {"Name": "Any", "ReadingType": "Temperature", "Reading": 22},
        {"TemperatureCelsius": {"Reading": 22, "DataSourceUri": "/Sensors/7"}},
        {
            "TemperatureSummaryCelsius": {"Intake": {"Reading": 22}},
            "TemperatureReadingsCelsius": [
                {"DeviceName": "Air", "PhysicalContext": "Intake", "Reading": 22}
            ],
        },
        {
            "Members": [
                {"Name": "Inlet Fan", "ReadingUnits": "RPM", "Reading": 50},
                {"Name": "Inlet", "ReadingUnits": "Cel", "Reading": 22},
            ]
        },
        {
            "Temperatures": [
                {"Name": "Inlet A", "ReadingCelsius": 30, "PhysicalContext": "PowerSupply"},
                {"Name": "Inlet B", "ReadingCelsius": 9, "Status": {"State": "Disabled"}},
                {"Name": "Inlet C", "ReadingCelsius": "22", "Status": None},
            ]
        },
    ],
)
def test_every_kind_of_redfish_resource(resource):
    assert redfish.parse(json.dumps(resource)).choose().temperature_c == 22


@pytest.mark.parametrize(
    ("status", "message", "state"),
    [
        (2, "Device is in STANDBY mode, exit(2)", "asleep"),
        (3, "Device is in STANDBY_Y BY TIMER mode, exit(3)", "asleep"),
        (3, "Device is in IDLE_B mode, exit(3)", "awake"),
        (2, "Device is in SLEEP mode, exit(2)", "unknown"),
        (2, "Smartctl open device: /dev/sdq failed: No such device", "missing"),
        (2, "Smartctl open device: /dev/sdq failed: Permission denied", "unknown"),
    ],
)
def test_smartctl_states_that_share_an_exit_status(status, message, state):
    report = {"smartctl": {"exit_status": status, "messages": [{"string": message}]}}
    seen = smartctl.parse(json.dumps(report))
    assert (seen.state, seen.temperature_c) == (state, None)


@pytest.mark.parametrize("current", [0, 255, None])
def test_an_absurd_disk_temperature_is_unknown(current):
    report = {"smartctl": {"exit_status": 0}, "temperature": {"current": current}}
    assert smartctl.parse(json.dumps(report)).temperature_c is None


@pytest.mark.parametrize("text", ["21.5", " 21.5 °C\r\n", "70.7F", "19\n20\n+21.5\n\n"])
def test_a_number_as_scripts_print_it(text):
    assert local.parse_number(text).choose().temperature_c == 21.5


@pytest.mark.parametrize("text", ["", "nan", "21500", "85", "error 21"])
def test_what_is_not_an_air_temperature(text):
    with pytest.raises(SensorError):
        local.parse_number(text).choose()


def test_a_scan_of_hwmon_leaves_disks_alone(tmp_path):
    files = {"0/name": "drivetemp", "0/temp1_input": "31000", "1/name": "nct6775"}
    files |= {"1/temp1_input": "22500", "1/temp1_label": "Ambient", "1/temp2_input": "9000"}
    for name, text in (files | {"1/temp2_fault": "1"}).items():
        (tmp_path / f"hwmon{name}").parent.mkdir(exist_ok=True)
        (tmp_path / f"hwmon{name}").write_text(text + "\n")
    found = {c.name: c.temperature_c for c in local.read_hwmon(tmp_path).channels}
    assert found == {"nct6775/Ambient": 22.5, "nct6775/temp2": None}
    assert local.read_hwmon(tmp_path / "hwmon0").choose().temperature_c == 31


KEYS = ["smartctl", "messages", "temperature", "current", "Temperatures", "Name", "Reading"]
KEYS += ["Status", "Members", "PowerControl", "status", "data", "result", "PhysicalContext"]
DOCUMENTS = st.recursive(
    st.none() | st.integers() | st.floats() | st.sampled_from(["success", "Inlet", ""]),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from(KEYS), inner),
    max_leaves=8,
)


@given(DOCUMENTS.map(json.dumps) | st.text("Inlet|,.05 \ndegrees C"))
def test_any_text_gives_a_plausible_reading_or_a_message(text):
    with suppress(SensorError):
        smartctl.parse(text)
    for parse in (ipmi.parse, redfish.parse, prometheus.parse, local.parse_number):
        with suppress(SensorError):
            assert 0 < parse(text).choose().temperature_c <= 70
