"""What protects a run's sites, as its results state it."""

from typing import Any

from textkiln.federated.plan import Plan
from textkiln.federated.privacy.noise import noise_multiplier


def promise(plan: Plan) -> dict[str, Any]:
    """It fails if the noise cannot be worked out, so ask early."""
    privacy, rounds = plan.privacy, plan.rounds
    facts: dict[str, Any] = {"secure_aggregation": privacy.secure_aggregation}
    if privacy.secure_aggregation:
        facts["fewest_sites_in_a_sum"] = plan.sharers
    if privacy.epsilon:
        spread = (rounds.rounds, rounds.fraction) if rounds else ()
        facts |= {"epsilon": privacy.epsilon, "delta": privacy.delta}
        facts["unit"] = "site" if rounds else "row"
        facts["noise_multiplier"] = noise_multiplier(privacy.epsilon, privacy.delta, *spread)
    return facts
