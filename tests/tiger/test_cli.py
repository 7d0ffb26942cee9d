import re
import subprocess
import sys
from importlib.metadata import entry_points
from pathlib import Path
from typing import Annotated

import pytest
import typer
from hypothesis import given
from hypothesis import strategies as st

import tiger as public
import workloads
from tests.support import tiger, tiger_error
from tiger import InputError, TigerError
from tiger.cli import HELP, main
from tiger.cli.command import run
from tiger.cli.options import (
    JsonFlag,
    ReportOption,
    SetOption,
    optional_site,
    output_option,
)
from tiger.errors import require_extra
from tiger.units import format_bytes, parse_bytes, parse_duration_s

COMMANDS = sorted(entry_points(group="tiger.commands").names)


def test_the_help_lists_exactly_the_commands():
    assert sorted(re.findall(r"^  (\w+)", HELP, re.MULTILINE)) == COMMANDS


@pytest.mark.parametrize("command", COMMANDS)
def test_every_command_has_help_with_an_example(command, monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", ["tiger", command, "--help"])
    with pytest.raises(SystemExit, match="0"):
        main()
    assert re.search(rf"Examples?:.*tiger\s+{command}", capsys.readouterr().out, re.DOTALL)


def test_an_example_is_never_wrapped():
    assert "--warmup 1d --policy random min-energy\n" in tiger("simulate", "--help").stdout


def test_a_setting_with_no_site_is_refused():
    with pytest.raises(InputError, match="needs --site"):
        optional_site(None, ["service.copies=1"])


@pytest.mark.parametrize("module", ["tiger.cli", "tiger.commands.files"])
def test_quick_commands_import_nothing_heavy(module):
    code = (
        f"import sys, {module}; print(sorted({{'numpy', 'pydantic', 'rich'}} & set(sys.modules)))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "[]\n"


def test_a_mistyped_command_names_the_nearest():
    assert "did you mean 'simulate'?" in tiger_error("simulte")


def arguments_of(*args):
    """What a command with the usual kinds of argument receives."""
    got = {}

    def command(
        site: str,
        policy: Annotated[list[str] | None, typer.Option(metavar="P...")] = None,
        settings: SetOption = None,
        load: float = 0.0,
        out: Annotated[Path | None, output_option("")] = None,
        report: ReportOption = None,
        json: JsonFlag = False,
    ):
        got.update(site=site, policy=policy)

    with pytest.raises(SystemExit):
        run(command, "test", list(map(str, args)))
    return got


@pytest.mark.parametrize(
    "line",
    [
        "s --policy a b",
        "s --policy=a b --json",
        "--json s --policy a --set k=v --policy b",
        "--policy a --policy b s",
        "--load -1 s --policy a b",
        "--policy a --policy b -- s",
    ],
)
def test_a_list_option_takes_several_words(line):
    assert arguments_of(*line.split()) == {"site": "s", "policy": ["a", "b"]}


@pytest.mark.parametrize("number", ["nan", "inf", "1e999"])
def test_a_number_must_be_finite(number):
    with pytest.raises(InputError, match=r"--load: .* is not a finite number"):
        arguments_of("s", "--load", number)


def test_outputs_are_checked_before_the_work(tmp_path):
    site, link, new = tmp_path / "site.toml", tmp_path / "link", tmp_path / "new"
    site.touch()
    link.symlink_to(site)
    for outputs in (["--out", site], ["--report", link], ["--out", new, "--report", new]):
        with pytest.raises(InputError, match="would be overwritten"):
            arguments_of(site, *outputs)
    with pytest.raises(InputError, match="no such folder"):
        arguments_of(site, "--out", new / "out.csv")
    with pytest.raises(InputError, match="is a folder"):
        arguments_of(site, "--out", tmp_path)
    assert arguments_of(site, "--out", new)


def test_an_error_cannot_drive_the_terminal():
    assert "\\x1b[2J" in tiger_error("ls", "--cluster", "\x1b[2J")


def test_every_public_name_imports():
    for package in (public, workloads):
        assert all(getattr(package, name) is not None for name in package.__all__)


def test_a_missing_extra_gives_the_command_that_installs_it():
    with pytest.raises(TigerError, match=re.escape("pip install '.[dask]'")):
        require_extra("no_such_module", "dask")


@pytest.mark.parametrize(
    ("parse", "text", "value"),
    [
        (parse_duration_s, "90s", 90),
        (parse_duration_s, " 1.5 D", 129_600),
        (parse_bytes, "64KiB", 65_536),
        (parse_bytes, "2 tb", 2 * 10**12),
    ],
)
def test_quantities(parse, text, value):
    assert parse(text) == value


@pytest.mark.parametrize("text", ["", "-1s", "nan", "1,5d", "1 fortnight", "9" * 400])
def test_what_is_no_quantity_is_refused(text):
    for parse in (parse_duration_s, parse_bytes):
        with pytest.raises(InputError, match="such as"):
            parse(text)


@given(st.integers(0, 10**18))
def test_a_formatted_size_reads_back(size_bytes):
    assert parse_bytes(format_bytes(size_bytes)) == pytest.approx(size_bytes, rel=1e-3)
