"""A linear head on fixed vectors, in a few rounds that can be private for each row.

The sites add up the rows' mean, their second moments, the class means, and then gradients of
logistic regression. Each round measures in the coordinates that the earlier ones found, where a
row's whole length is signal. One row moves any array by at most 1, so Gaussian noise at shares of
one budget composes exactly (Dong, Roth and Su 2022).
"""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.special import expit, logit, softmax

from textkiln.errors import require
from textkiln.federated.plan import Plan
from textkiln.federated.privacy.directions import (
    centred,
    main_directions,
    noise_edge,
    own_lead,
    pulled_means,
    shrunk,
    unit,
)
from textkiln.federated.privacy.noise import noise_multiplier, with_noise
from textkiln.federated.privacy.rows import clipped, triangle_spread
from textkiln.federated.summary import symmetric, upper
from textkiln.federated.weights import Weights

# Each round's arrays and their shares of the budget. The gradient steps split the rest evenly.
_OPENING = ({"rows": 0.004, "sum": 0.016}, {"products": 0.1}, {"counts": 0.012, "sums": 0.238})
_DIRECTIONS = 200
_WHITENING = 0.25  # half way
_START = 14.0  # the length of each class's first weights
_LARGEST_ERROR = 0.3
_STEP, _NOISE_ALLOWED = 45.0, 12.0
# With several labels a row: the largest error, and the constant feature that carries the biases.
_LABEL_ERROR, _BIAS = 0.5, 0.12


@dataclass(frozen=True)
class HeadRounds:
    steps: int  # of logistic regression
    classes: int
    width: int
    multiplier: float = 0.0  # the noise that a single round would need; 0 for none
    several: bool = False  # whether a row has any number of labels, each with a bias of its own

    @classmethod
    def of(cls, plan: Plan, width: int) -> Self:
        privacy = plan.privacy
        multiplier = noise_multiplier(privacy.epsilon, privacy.delta) if privacy.epsilon else 0
        multiplier /= math.sqrt(1 - plan.choice_share)
        return cls(plan.head_steps, len(plan.labels), width, multiplier, plan.multi_label)

    @property
    def rounds(self) -> int:
        return len(schedule(self.steps))

    @property
    def temperature(self) -> float:
        """This follows held-out rows of several data sets. Measuring it would cost budget."""
        if self.several:
            return 1.0
        return (0.85 + 1.8 / self.classes) * (1 if self.multiplier else 1.3)

    def answer_like(self, number: int) -> Weights:
        return {
            name: np.zeros(self._shapes[name], np.float32) for name in schedule(self.steps)[number]
        }

    @property
    def _shapes(self) -> dict[str, tuple[int, ...]]:
        kept = min(_DIRECTIONS, self.width)
        return {
            "rows": (1,),
            "sum": (self.width,),
            "centre": (self.width,),
            "products": (self.width * (self.width + 1) // 2,),
            "basis": (self.width + 1, kept),
            "counts": (self.classes,),
            "sums": (self.classes, kept),
            "class_means": (self.classes, kept),
            "lead": (1,),
            "weights": (kept, self.classes),
            "bias": (self.classes,),
            "gradient": (kept + self.several, self.classes),
        }

    def answer(
        self,
        number: int,
        state: Weights,
        vectors: np.ndarray,
        right: np.ndarray,
        sharers: int = 1,
    ) -> Weights:
        """One site's sums, with its part of the noise."""
        answer = {}
        for name, values in self.measure(number, state, vectors, right).items():
            if deviation := self.deviation(number, name, 1 / sharers):
                spread = triangle_spread(self.width) if name == "products" else 1
                values = with_noise(values, deviation * spread)
            answer[name] = values.astype(np.float32)
        return answer

    def measure(
        self, number: int, state: Weights, vectors: np.ndarray, right: np.ndarray
    ) -> Weights:
        """The exact sums. `state` is the coordinator's, so each row is clipped after its use."""
        # An array of another shape might broadcast against some numbers of rows, and so tell them.
        fits = all(
            (a.shape, a.dtype) == (self._shapes.get(n), np.float32) for n, a in state.items()
        )
        require(fits, "The coordinator's state for this round does not fit the run.")
        wanted = schedule(self.steps)[number]
        if "sum" in wanted:
            return {"rows": np.array([len(vectors)], float), "sum": clipped(vectors).sum(axis=0)}
        with np.errstate(all="ignore"):
            if "products" in wanted:
                rows = clipped(unit(vectors - state["centre"]))
                return {"products": (rows.T @ rows)[upper(self.width)]}
            rows = clipped(unit(vectors @ state["basis"][:-1] + state["basis"][-1]))
            if "sums" in wanted:
                shares = clipped(right.astype(float))
                return {"counts": shares.sum(axis=0), "sums": shares.T @ rows}
            if not self.several:
                errors = (softmax(rows @ state["weights"], axis=1) - right) / _LARGEST_ERROR
                return {"gradient": rows.T @ clipped(errors)}
            errors = (expit(rows @ state["weights"] + state["bias"]) - right) / _LABEL_ERROR
            rows = clipped(np.pad(rows, ((0, 0), (0, 1)), constant_values=_BIAS))
            return {"gradient": rows.T @ clipped(errors)}

    def advance(
        self, number: int, state: Weights, total: Weights, noises: float, anchors: np.ndarray
    ) -> Weights:
        """The next state, from a total that holds `noises` times the variance that is needed."""
        noise = {
            name: self.deviation(number, name, noises) for name in schedule(self.steps)[number]
        }
        if "sum" in noise:
            rows = total["rows"].clip(min=max(1, noise["rows"]))
            new = {"rows": rows, "centre": shrunk(total["sum"] / rows, noise["sum"] / rows.item())}
        elif "products" in noise:
            new = {"basis": self._basis(total["products"], noise["products"], state, anchors)}
        elif "sums" in noise:
            counts = total["counts"].clip(min=max(1, noise["counts"]))
            near, evenly = unit(centred(anchors) @ state["basis"][:-1]), np.ones(1)
            means = pulled_means(
                total["sums"] / counts[:, None], counts, noise["sums"], near, evenly
            )
            new = {"weights": _START * unit(means).T, "class_means": means, "counts": counts}
            if self.several:
                odds = logit((counts / state["rows"]).clip(max=0.9))
                new["bias"] = odds - _START * np.linalg.norm(means, axis=1) / 2
        elif self.several:
            piled_up = noise["gradient"] * math.sqrt(len(total["gradient"]) * self.steps)
            sizes = state["counts"] / _STEP + piled_up / _NOISE_ALLOWED
            *slopes, last = total["gradient"] / sizes
            new = {"weights": state["weights"] - slopes, "bias": state["bias"] - _BIAS * last}
        else:
            # Every row's errors add up to 0 over the classes, so what does not is noise.
            gradient = total["gradient"] - total["gradient"].mean(axis=1, keepdims=True)
            piled_up = noise["gradient"] * math.sqrt(len(gradient) * self.steps)
            rate = 1 / (state["rows"] / self.classes / _STEP + piled_up / _NOISE_ALLOWED)
            new = {"weights": state["weights"] - rate * gradient}
        if "class_means" in (new := state | new):
            new["lead"] = own_lead(new["class_means"] @ new["weights"], new["counts"])
        return {name: np.asarray(array, np.float32) for name, array in new.items()}

    def deviation(self, number: int, name: str, noises: float = 1.0) -> float:
        return self.multiplier * math.sqrt(noises / schedule(self.steps)[number][name])

    def _basis(
        self, products: np.ndarray, noise: float, state: Weights, anchors: np.ndarray
    ) -> np.ndarray:
        """(width + 1, directions): a projection, and below it the offset that centres the rows."""
        edge = noise_edge(noise, self.width)
        spreads, directions = main_directions(symmetric(products, self.width), edge, anchors)
        projection = (directions * (spreads / spreads.max()) ** -_WHITENING)[:, :_DIRECTIONS]
        return np.vstack([projection, -state["centre"] @ projection])


def schedule(steps: int) -> list[dict[str, float]]:
    rest = 1 - sum(share for own in _OPENING for share in own.values())
    return [*_OPENING, *[{"gradient": rest / steps}] * steps]
