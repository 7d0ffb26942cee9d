"""`tiger savings`."""

from typing import Annotated, Any

from tiger.cli.options import ClusterOption, JsonFlag, time_option
from tiger.cli.output import print_json, print_table, printable
from tiger.client.blocking import Client
from tiger.commands import states
from tiger.units import number


def _moment_option(help: str) -> Any:
    """A time ago is sent as a negative number, to be counted on the cluster's own clock."""
    return time_option(help=help, now_s=0.0)


def savings(
    since: Annotated[
        float | None, _moment_option("So long ago, or a date in UTC.  [default: the start]")
    ] = None,
    until: Annotated[float | None, _moment_option("Likewise.  [default: now]")] = None,
    cluster: ClusterOption = None,
    json: JsonFlag = False,
) -> None:
    """Show the energy, money and CO2 saved, against the same disks left spinning.

    Example: tiger savings --since 30d
    """
    with Client(cluster) as client:
        result = client.call("savings", since_s=since, until_s=until)
    if json:
        print_json(result)
        return
    print("\n".join(map(printable, _lines(result))))
    if result["meters"]:
        print_table(*states.meters(result), "\nNow")


def _lines(result: dict[str, Any]) -> list[str]:
    def kwh(key: str) -> str:
        return number(result[f"{key}_kwh"], "kWh")

    if result["from_s"] == result["to_s"]:
        return ["No node reported in this span, so nothing was saved."]
    begun, ended = (states.in_utc(result[key]) for key in ("from_s", "to_s"))
    lines = [
        f"Saved      {states.saving(result)} (modelled)",
        f"Against    {result['baseline']}: {kwh('baseline')}, where the cluster used {kwh('used')}",
        f"Of which   {kwh('saved_it')} in disks and shelves, and {kwh('saved_cooling')} of cooling",
        f"Span       {begun} to {ended} UTC",
        f"Tariff     {result['price_per_kwh']:g} {result['currency']} and "
        f"{result['co2_kg_per_kwh']:g} kg of CO2 a kWh",
    ]
    if result["measured_kwh"]:
        error = f"{result['model_error']:+z.1%}"
        lines.append(f"Meters     {kwh('measured')} measured; the model's error is {error}")
    return lines + states.simulated(result)
