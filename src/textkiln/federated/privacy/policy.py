"""What a site insists on, whatever the coordinator asks."""

import math
from dataclasses import dataclass

from textkiln.errors import InputError, require
from textkiln.federated.plan import MAX_HEAD_STEPS, Plan

LARGEST_DELTA = 1e-5
MIN_CLASS_ROWS = 3
MAX_CANDIDATES = 8


class Refusal(InputError):
    """Its message says nothing of the site's data, so the coordinator may read it."""


@dataclass(frozen=True)
class Policy:
    """What a site insists on.

    Parameters
    ----------
    require_secure_aggregation
        Refuse a run in which the coordinator would see this site's own numbers.
    max_epsilon
        Protect each row at least this well, over all of this user's joins with this invitation
        or these rows, and add all of the noise here.
        Only one-round and head-rounds can.
    min_class_rows
        Leave out classes with fewer rows, since their mean says much about each row. By default
        3; and 1 where `epsilon=` protects each row.
    share_noise
        With `max_epsilon=` and secure aggregation, add only a share of the noise. The promise then
        rests on the other sites that the coordinator says there are.
    """

    require_secure_aggregation: bool = False
    max_epsilon: float | None = None
    min_class_rows: int | None = None
    share_noise: bool = False

    def __post_init__(self) -> None:
        require(
            self.max_epsilon is None or self.max_epsilon > 0,
            f"`max_epsilon=` is {self.max_epsilon}. Use a number above 0, such as 4.",
        )

    def sharers(self, plan: Plan) -> int:
        """Among how many sites this one takes the noise to be shared."""
        return plan.sharers if self.max_epsilon is None or self.share_noise else 1

    def smallest_class(self, plan: Plan) -> int:
        """Even a secure sum shows a class that only one site has. Noise hides it better."""
        if self.min_class_rows is None:
            return 1 if plan.protects_rows else MIN_CLASS_ROWS
        return self.min_class_rows

    def check(self, plan: Plan) -> None:
        privacy = plan.privacy
        if self.require_secure_aggregation and not privacy.secure_aggregation:
            raise Refusal("This site requires secure aggregation, and the run does not use it.")
        if not 0 <= plan.head_steps <= (0 if plan.rounds else MAX_HEAD_STEPS):
            raise Refusal("The run's rounds make no sense.")
        if privacy.secure_aggregation and plan.sharers < 2:
            raise Refusal("A secure sum of one site would hide nothing.")
        if not privacy.secure_aggregation and plan.sharers != 1:
            raise Refusal("Without secure aggregation a site cannot count on others' noise.")
        # In rounds the coordinator adds the noise, which a site has no way to check.
        epsilon = privacy.epsilon if privacy.epsilon and not plan.rounds else math.inf
        if self.max_epsilon is not None and not epsilon <= self.max_epsilon:
            needed = f"`epsilon={self.max_epsilon:g}` or less"
            raise Refusal(f"This site needs one-round or head-rounds, with {needed}.")
        if self.max_epsilon is not None and privacy.delta > LARGEST_DELTA:
            raise Refusal(f"This site requires `delta={LARGEST_DELTA}` or less.")
        if privacy.epsilon and (
            plan.validation or plan.max_site_rows or not (plan.labels or plan.task)
        ):
            raise Refusal("A private run must name its labels, and not ask for scores or rows.")
        if len(set(plan.labels)) < len(plan.labels):
            raise Refusal("The run lists a label twice, which would send that class's sums twice.")
        if privacy.epsilon and plan.multi_label and not plan.head_steps:
            raise Refusal("`epsilon=` covers several labels a row only in head-rounds.")
        if len(plan.candidates) > MAX_CANDIDATES:
            raise Refusal("The run has too many models to choose from.")
        if plan.protects_rows and self.smallest_class(plan) > 1:
            raise Refusal(
                "With `min_class_rows=` one row could change the summary by several, which "
                "`epsilon=` does not allow for. Leave it out."
            )

    def check_sum(self, plan: Plan, threshold: int | None) -> None:
        """`threshold` is that of the secure sum which an answer would go into, if any."""
        if plan.privacy.secure_aggregation and (threshold or 0) < plan.sharers:
            raise Refusal("The coordinator asked for less protection than the run's settings say.")


def describe(plan: Plan, sharers: int) -> str:
    privacy, strategy = plan.privacy, plan.strategy
    sums = f"only sums over {plan.sharers} or more sites"
    sees = sums if privacy.secure_aggregation else "this site's own statistics or updates"
    noise = "There is no differential privacy."
    if privacy.epsilon:
        unit = "site, by noise that the coordinator adds" if plan.rounds else "row"
        noise = f"Epsilon is {privacy.epsilon:g} and delta {privacy.delta:g} for each {unit}."
    if plan.protects_rows:
        share = f"its share of the noise, as one of {sharers}"
        noise += f" This site adds {share if sharers > 1 else 'all of the noise'}."
    return f"The run is {strategy}. The coordinator sees {sees}. {noise}"
