"""What the tests of versions share."""

from tiger.wire.versions import address, version_id


def at(entry):
    return address(entry.name, version_id(entry))


async def versioned(world, **settings):
    """A client whose bucket `b` has versioning."""
    client = world.client()
    await client.configure("b", versioning="enabled", **settings)
    return client


async def history(client, prefix="b/"):
    """The bytes of each version, newest first; None for a marker."""
    return [
        None if one.is_marker else await client.get(one.address)
        async for one in client.versions(prefix)
    ]


def set_clock(world, ahead_s):
    """For the master that runs now."""
    world.master.calendar.wall_s = lambda: world.clock.wall_s() + ahead_s


def let_pass(world, span_s):
    """As if the master had watched this much more time go by."""
    calendar = world.master.calendar
    wall_s, loop_s = calendar.wall_s, calendar._loop_s
    calendar.wall_s, calendar._loop_s = lambda: wall_s() + span_s, lambda: loop_s() + span_s


async def apply_rules(world):
    await world.processes["master"].start(world.master.lifecycle.run())


def starts(world):
    return sum(report.starts for report in world.master.members.reports.values())
