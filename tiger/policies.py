"""Placement policies by name, each behind the guard."""

from tiger import plugins
from tiger.errors import InputError
from tiger.placement.guard import guarded
from tiger.placement.problem import Policy, PolicyLoader
from tiger.placement.striped import STRIPED, striped
from tiger.site.model import Site

ENTRY_POINT_GROUP = "tiger.policies"
BUILT_IN = {
    "min-energy": "tiger.placement.energy.policy:min_energy",
    "sortpart": "tiger.placement.paper:sortpart",
    "coolest-inlet": "tiger.placement.paper:coolest_inlet",
    "tiger": "tiger.placement.paper:tiger",
    "hybrid-tiger": "tiger.placement.paper:hybrid_tiger",
    "pdc": "tiger.placement.baselines:pdc",
    "gears": "tiger.placement.baselines:gears",
    "random": "tiger.placement.baselines:random",
}


def policy_names(site: Site) -> list[str]:
    """Every policy that has a name. None of them runs code from a path that the caller gives."""
    return plugins.names(_offered(site), ENTRY_POINT_GROUP)


def load_policy(name: str | None, site: Site) -> Policy:
    """The guarded policy called `name`, or `FILE.py[:FUNCTION]`. None means the site's own."""
    name = name or site.spec.placement.policy
    if name == "external" and name not in _offered(site):
        raise InputError("the policy external needs placement.command in the site file")
    return guarded(plugins.find(name, _offered(site), ENTRY_POINT_GROUP), name)


def load_modelled(name: str | None, site: Site) -> Policy:
    """As `load_policy`, with the rival that only `simulate` and `plan` can run."""
    if (name or site.spec.placement.policy) == STRIPED:
        return striped
    return load_policy(name, site)


def named(policy: str | Policy) -> tuple[str, PolicyLoader]:
    """A name for a policy that may be a function, and a `load_modelled` that knows it."""
    if isinstance(policy, str):
        return policy, load_modelled
    own = getattr(getattr(policy, "func", policy), "__name__", "custom")
    own += "()" * (own in (*BUILT_IN, STRIPED))
    return (
        own,
        lambda name, site: guarded(policy, own) if name == own else load_modelled(name, site),
    )


def _offered(site: Site) -> dict[str, str]:
    declared = {"external": "tiger.external:external"} if site.spec.placement.command else {}
    return BUILT_IN | declared
