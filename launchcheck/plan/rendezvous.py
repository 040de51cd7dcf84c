"""Where the ranks meet when the launcher leaves that to the program, which may or may not use these variables."""

import re

from launchcheck.model.plan import Master, Plan, Port
from launchcheck.plan.launchers.table import launcher_of
from launchcheck.plan.remote import master_at


def port_from_variables(plan: Plan) -> Port | None:
    if not launcher_of(plan).leaves_rendezvous_to_the_program or not plan.ranks or "RANK" in plan.env:
        return None
    value = plan.variable(plan.ranks[0], "MASTER_PORT") or ""
    if not re.fullmatch("[0-9]{1,5}", value) or not 0 < int(value) < 65536:
        return None
    return Port(int(value), f"MASTER_PORT={value}", "MASTER_PORT={}", certain=False)


def master_from_variables(plan: Plan) -> Master | None:
    if not launcher_of(plan).leaves_rendezvous_to_the_program or plan.remote is None or not plan.ranks:
        return None
    address, port = (plan.variable(plan.ranks[0], name) for name in ("MASTER_ADDR", "MASTER_PORT"))
    return master_at(address, port or "29500", certain=False) if address else None
