"""What a site insists on, whatever the coordinator asks."""

from dataclasses import dataclass

from textkiln.encoders.defaults import ENGLISH_ENCODER, MULTILINGUAL_ENCODER
from textkiln.errors import InputError
from textkiln.text_federation.plan import Plan

_LARGEST_DELTA = 1e-5


class Refusal(InputError):
    """Its message says nothing of the site's data, so the coordinator may read it."""


@dataclass(frozen=True)
class Terms:
    secure_aggregation: bool = False
    max_epsilon: float | None = None
    own_model: bool = False
    leaves_classes_out: bool = False

    def check(self, plan: Plan) -> None:
        privacy = plan.privacy
        if self.secure_aggregation and not privacy.secure_aggregation:
            raise Refusal("This site requires secure aggregation, and the run does not use it.")
        if privacy.secure_aggregation and plan.sharers < 2:
            raise Refusal("A secure sum of one site would hide nothing.")
        if not privacy.secure_aggregation and plan.sharers != 1:
            raise Refusal("Without secure aggregation a site cannot count on others' noise.")
        if self.max_epsilon is not None and not (
            plan.row_privacy and plan.row_privacy.epsilon <= self.max_epsilon
        ):
            # In rounds the coordinator adds the noise, which a site has no way to check.
            raise Refusal(
                f"This site requires one-round with --epsilon {self.max_epsilon} or less."
            )
        if self.max_epsilon is not None and privacy.delta > _LARGEST_DELTA:
            raise Refusal(f"This site requires --delta {_LARGEST_DELTA} or less.")
        if privacy.epsilon and (plan.validation or plan.max_site_rows or not plan.labels):
            raise Refusal("A private run must name its labels, and not ask for scores or rows.")
        if plan.row_privacy and self.leaves_classes_out:
            raise Refusal(
                "With --min-class-rows one row could change the summary by several, which "
                "--epsilon does not allow for. Leave it out."
            )
        if not self.own_model and plan.model not in (None, ENGLISH_ENCODER, MULTILINGUAL_ENCODER):
            raise Refusal(
                f"The run uses the encoder {plan.model!r}. A site loads none but the default ones "
                "on the coordinator's word: if you trust it, name it with --model."
            )

    def check_request(self, plan: Plan, kind: str, threshold: int | None) -> None:
        """`threshold` is that of the secure sum which the answer would go into, if any."""
        if plan.privacy.secure_aggregation and (threshold or 0) < plan.sharers:
            raise Refusal("The coordinator asked for less protection than the run's settings say.")
        if plan.privacy.epsilon and kind != ("train" if plan.rounds else "summarize"):
            raise Refusal("The coordinator asked for something that --epsilon does not cover.")


def describe(plan: Plan) -> str:
    privacy, strategy = plan.privacy, plan.rounds.strategy if plan.rounds else "one-round"
    sums = f"only sums over {plan.sharers} or more sites"
    sees = sums if privacy.secure_aggregation else "this site's own statistics or updates"
    noise = "There is no differential privacy."
    if privacy.epsilon:
        unit = "site, by noise that the coordinator adds" if plan.rounds else "row"
        noise = f"Epsilon is {privacy.epsilon:g} and delta {privacy.delta:g} for each {unit}."
    return f"The run is {strategy}. The coordinator sees {sees}. {noise}"
