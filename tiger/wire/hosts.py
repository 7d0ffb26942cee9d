"""Whether an address is this machine's own."""

from contextlib import suppress
from ipaddress import ip_address


def is_loopback(host: str | None) -> bool:
    with suppress(ValueError):
        return ip_address(host or "").is_loopback
    return host == "localhost"
