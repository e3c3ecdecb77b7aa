"""What a user asks of a federated run. The docstrings are the commands' help."""

from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any, Literal

from textkiln._support.progress import log
from textkiln._support.storage import chosen, require_same_run
from textkiln.errors import require
from textkiln.federated.plan import HEAD_ROUNDS, MAX_HEAD_STEPS, ONE_ROUND, AnyPlan, Plan
from textkiln.federated.settings import STRATEGIES, Privacy, Rounds, require_site_limit
from textkiln.training.names import AdversaryName, SamplerName

_HEAD_STEPS = 20


@dataclass(frozen=True)
class Split:
    """How the rows are dealt to sites.

    Parameters
    ----------
    sites
        How many sites to simulate; 10 by default, and at most 10,000.
    partition
        Equal random shares (the default), label-sorted shards, Dirichlet label mixes, or random
        shares of uneven sizes.
    site_column
        A column that says which site each row is at, in place of `sites=` and `partition=`.
    alpha
        The Dirichlet concentration; lower is more skewed.
    shards_per_site
        For `partition="shards"`.
    validation
        The share of rows that sites hold out to score the model on. Without a test set it is
        0.1, unless the run is one-round and can score itself.
    liars
        How many of the sites send false updates: -10 times the honest change.
    """

    sites: int | None = None
    partition: Literal["iid", "shards", "dirichlet", "uneven"] | None = None
    site_column: str | None = None
    alpha: float = 0.5
    shards_per_site: int = 2
    validation: float | None = None
    liars: int = 0

    def __post_init__(self) -> None:
        require(
            not self.site_column or (self.sites is None and self.partition is None),
            "`site_column=` already says what the sites are. Leave out `sites=` and `partition=`.",
        )
        require_site_limit(self.sites or 0)


@dataclass(frozen=True)
class Training:
    """How the sites train together.

    Parameters
    ----------
    strategy
        By default one-round for text, head-rounds for text with `epsilon=`, and fedavg otherwise.
    rounds
        By default 3 for text and 10 for images. In head-rounds, the steps of logistic regression
        after its three opening rounds; 20 by default.
    fraction
        The share of sites asked in each round; all by default.
    epochs
        A site's passes over its rows in each round; 1 by default.
    batch_size
        By default 32 for text and 10 for images.
    lr
        The sites' learning rate. By default it suits the encoder, and is 0.1 for images.
    momentum
        Of the sites' SGD, for images.
    server_lr
        The server's learning rate.
    server_momentum
        For fedavgm, fedadam and fedyogi; 0.9 by default.
    mu
        FedProx's pull towards the global model; 0.01 by default.
    trim
        The share that trimmed-mean cuts from each end, or krum takes for liars; 0.2 by default.
    dropout
        The chance that a site misses a round.
    quorum
        The updates that a round needs in order to count; 1 by default.
    lora
        Train and send only LoRA adapters of this rank, such as 8. Needs the lora extra.
    seed
        Of the split, the starting weights and every round.
    sampler
        For text: class-balanced P x K batches, or plain shuffling.
    adversary
        For text: adversarial training on the word embeddings.
    """

    strategy: Literal[ONE_ROUND, HEAD_ROUNDS, *STRATEGIES] | None = None  # type: ignore[valid-type]
    rounds: int | None = None
    fraction: float | None = None
    epochs: float | None = None
    batch_size: int | None = None
    lr: float | None = None
    momentum: float | None = None
    server_lr: float | None = None
    server_momentum: float | None = None
    mu: float | None = None
    trim: float | None = None
    dropout: float | None = None
    quorum: int | None = None
    lora: int | None = None
    seed: int = 0
    sampler: SamplerName = "pk"
    adversary: AdversaryName = "fgm"

    def __post_init__(self) -> None:
        Rounds(seed=self.seed, **self.given())
        require(self.lora is None or self.lora > 0, "`lora=` is a rank above 0, such as 8.")

    def given(self) -> dict[str, Any]:
        """The multi-round settings that the user named."""
        others = ("strategy", "lora", "seed", "sampler", "adversary")
        return {k: v for k, v in asdict(self).items() if v is not None and k not in others}

    def is_exact(self, privacy: Privacy) -> bool:
        """Whether a run on text would be one round with no noise."""
        return self.strategy in (None, ONE_ROUND) and not privacy.epsilon

    def plan(self, draft: AnyPlan, sites: int, defaults: dict[str, Any]) -> AnyPlan:
        """Fill in the draft's rounds. `defaults` are the task's, and include a strategy."""
        privacy, rounds = draft.privacy, None
        values: dict[str, Any] = defaults | self.given() | {"seed": self.seed}
        values["strategy"] = self.strategy or defaults["strategy"]
        if privacy.epsilon:
            values |= {"epsilon": privacy.epsilon, "delta": privacy.delta, "clip": privacy.clip}
        steps = (self.rounds or _HEAD_STEPS) if values["strategy"] == HEAD_ROUNDS else 0
        require(steps <= MAX_HEAD_STEPS, f"head-rounds takes at most {MAX_HEAD_STEPS:,} `rounds=`.")
        used = ("quorum", "rounds") if steps else ("quorum",)
        if values["strategy"] in STRATEGIES:
            rounds = Rounds(**values)
        elif unused := [f"`{name}=`" for name in self.given() if name not in used]:
            advice = 'Use `strategy="fedavg"` to fine-tune in rounds.'
            log.warning("%s does not use %s. %s", values["strategy"], ", ".join(unused), advice)
        require(
            rounds or not self.lora, "`lora=` needs a `strategy=` that fine-tunes, such as fedavg."
        )
        asking = rounds or Rounds(quorum=self.quorum or 1)
        asking.require_quorum(sites)
        plan = replace(draft, seed=self.seed, rounds=rounds, head_steps=steps, lora=self.lora or 0)
        if privacy.secure_aggregation is None:
            privacy = replace(privacy, secure_aggregation=not why_not_secure(plan, sites))
        if not privacy.secure_aggregation:
            return replace(plan, privacy=privacy, sharers=1)
        # Whoever asks for it along with a cap on rows trusts the sites to apply that.
        why = why_not_secure(replace(plan, max_site_rows=None), sites)
        require(not why, f"Secure aggregation cannot be asked for, as {why}.")
        sharers = max(asking.quorum, asking.sites_per_round(sites) // 2 + 1)
        return replace(plan, privacy=privacy, sharers=sharers)

    def resume(self, draft: AnyPlan, stopped: AnyPlan, folder: Path) -> AnyPlan:
        """A stopped run keeps its plan, whatever the defaults are. What is named must agree.

        Only the number of rounds that train weights may change, and their own checkpoint rules on
        that.
        """
        named = chosen(draft) | chosen(draft.privacy) | chosen(self)
        if stopped.rounds:
            longer = replace(stopped.rounds, rounds=self.rounds or stopped.rounds.rounds)
            stopped = replace(stopped, rounds=longer)
        was = vars(stopped) | vars(stopped.privacy) | {"strategy": stopped.strategy}
        was |= vars(stopped.rounds) if stopped.rounds else {"rounds": stopped.head_steps}
        # The run left out the labels that no site has, and one round has no use for `rounds`.
        if not draft.labels or set(stopped.labels) <= set(draft.labels):
            del was["labels"]
        if stopped.strategy == ONE_ROUND:
            del was["rounds"]
        for name in named.keys() & was.keys() - {"privacy", "columns"}:
            require_same_run(was[name], named[name], folder)
        return stopped


def why_not_secure(plan: Plan, sites: int) -> str | None:
    """What keeps a run from having secure aggregation by default, if anything does."""
    rounds = plan.rounds or Rounds()
    if not rounds.new_strategy().works_from_sums:
        return f"{rounds.strategy} needs each site's own update"
    if rounds.sites_per_round(sites) < 2:
        return "a sum needs two or more sites in each round"
    if rounds.samples_in_secret:
        return "with `epsilon=` and `fraction=` too few sites might be drawn for a sum"
    if plan.max_site_rows:
        return "`max_site_rows=` can be enforced only on a site's own numbers"
    return None
