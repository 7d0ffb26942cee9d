"""The settings of one simulation that are not part of the site."""

from typing import Annotated, Literal

from pydantic import Field

from tiger.section import Period, Seconds, Section, Share

Sleep = Literal["timer", "never", "instant", "instant-free"]


class Options(Section):
    seed: Annotated[int, Field(ge=0)] = 0
    warmup_s: Seconds = 0.0
    """The policy watches, nothing is scored, and then the files are laid out afresh for free."""
    start_from: str | None = None
    """Keep this policy's layout after the warm-up, and pay for every move away from it."""
    sleep: Sleep = "timer"
    """`instant` is the paper's scenario 1, and `instant-free` omits its transition energy."""
    sleep_share: Share = 1.0
    """The paper's sleep mode percentage: the share of idle spells in which a disk may sleep."""
    replan: bool = True
    """False holds the layout fixed after the warm-up."""
    yardstick: bool = True
    """Whether to run `random` too, which gives the slowdown."""
    interval_s: Period | None = None
    """How often the controller hears reports and places a batch of writes. By default it is each
    minute, or up to ten while the requests come steadily."""
