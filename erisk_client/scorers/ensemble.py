"""Several scorers as one. A stacked ensemble of one is that scorer, calibrated."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Annotated, Literal

import numpy as np
from msgspec import Meta
from scipy.special import expit

from erisk_client.model.arrays import Bools, Floats, Ints
from erisk_client.model.inputs import Batch, prefixes
from erisk_client.model.part import Inputs, Part, State
from erisk_client.model.policy import Trajectories, stretch
from erisk_client.model.scorer import Combiner, Explanation, Scorer

_RANKED_AFTER = (1, 100, 500, 1000)  # Writings.


class Ensemble(Combiner):
    """`stacked` weighs the members' log-odds, with weights that depend on the writings read.

    `best` does the same with only the member that ranks best, and `equal` with the same say for
    all. `mean` is the plain mean of probabilities, and learns nothing.
    """

    probability = True
    remembers = False

    members: Annotated[list[str], Meta(min_length=1, max_length=32)]
    combine: Literal["stacked", "best", "equal", "mean"] = "stacked"

    @property
    def is_stacked(self) -> bool:
        return self.combine != "mean"

    def inputs(self) -> Inputs:
        return dict.fromkeys(self.members, Scorer)

    def link(self, parts: Mapping[str, Part]) -> None:
        super().link(parts)
        self._members = [m for name in self.members if isinstance(m := parts[name], Scorer)]
        if self.combine == "mean" and not all(member.probability for member in self._members):
            raise ValueError('a mean needs members that give probabilities; use "stacked"')

    def out_of_fold(self, inputs: Mapping[str, Trajectories]) -> Trajectories:
        members = [inputs[name] for name in self.members]
        if self.is_stacked:
            self._stack(members)
        scores = self._merge([member.scores for member in members], members[0].read)
        return replace(members[0], scores=scores, probability=True)

    def _stack(self, members: Sequence[Trajectories]) -> None:
        """Learn the weights from scores of subjects whom the members were not trained on."""
        first = members[0]
        subjects, read = prefixes(first.read[-1])
        self.horizon = int(read.max())
        rows = self._stretched([member.scores[read - 1, subjects] for member in members])
        mix = self._mix(members, rows)
        # A member that never varied has taught nothing, and must not be heeded if it does later.
        mix[:, :-1] *= np.ptp(rows[:, :-1], axis=0) > 1e-9
        labels = first.labels[subjects]
        self.weights: Floats = _fit(rows @ mix.T, self._blend(read), labels, subjects) @ mix

    def step(self, batch: Batch, state: State) -> Floats:
        return self._merge([batch[name] for name in self.members], batch.read)

    def _merge(self, scores: Sequence[Floats], read: Ints) -> Floats:
        if self.combine == "mean":
            return np.asarray(np.mean(scores, axis=0))
        weights = self._blend(read) @ self.weights
        return np.asarray(expit((weights * self._stretched(scores)).sum(axis=-1)))

    def explain_from(self, inputs: Mapping[str, Explanation | None]) -> Explanation | None:
        """Log-odds add up, so the words of members that share a cleaning do too."""
        found = [inputs[name] for name in self.members]
        accounts = [account for account in found if account and account.link == "logistic"]
        if not self.is_stacked or len(accounts) < len(found):
            return None
        *weights, bias = (self._blend(np.array(len(accounts[0].words))) @ self.weights).tolist()
        words = []
        for texts in zip(*(account.words for account in accounts), strict=True):
            shares: dict[tuple[int | None, str], float] = defaultdict(float)
            for weight, text in zip(weights, texts, strict=True):
                for place, (word, share) in enumerate(text):
                    is_lump = len(word) > 1 and word.startswith("[")
                    shares[None if is_lump else place, word] += weight * share
            places = [place for place, _ in shares if place is not None]
            if len(set(places)) < len(places):
                return None  # The members have read different words.
            in_order = sorted(shares, key=lambda key: key[0] is None)
            words.append([(word, shares[place, word]) for place, word in in_order])
        base = bias + sum(w * account.base for w, account in zip(weights, accounts, strict=True))
        return Explanation(words, base, "logistic")

    def _mix(self, members: Sequence[Trajectories], rows: Floats) -> Floats:
        """A row for each weight to learn, saying which members it weighs. The last is the bias."""
        each = np.eye(len(members) + 1)
        bias = each[-1]
        if self.combine == "best":
            best = np.argmax([_ranking(member) for member in members])
            return np.stack([each[best], bias])
        if self.combine == "equal":
            all_members = 1 - bias
            return np.stack([all_members / (rows.std(axis=0) + 1e-9), bias])
        return each

    def _stretched(self, scores: Sequence[Floats]) -> Floats:
        """A column for each member, as log-odds, and a column of ones for the bias."""
        columns = [stretch(s, m.probability) for s, m in zip(scores, self._members, strict=True)]
        return np.stack([*columns, np.ones(scores[0].shape)], axis=-1)

    def _blend(self, read: Ints) -> Floats:
        """How much the weights for a first writing count, and those for the longest history."""
        late = np.log(np.clip(read, 1, self.horizon)) / np.log(max(self.horizon, 2))
        return np.stack([1 - late, late], axis=-1)


def _ranking(member: Trajectories) -> float:
    """Average precision, over the points at which the lab measures rankings."""
    from sklearn.metrics import average_precision_score

    rounds = np.minimum(_RANKED_AFTER, len(member.scores)) - 1
    precisions = [average_precision_score(member.labels, s) for s in member.scores[rounds]]
    return float(np.mean(precisions))


def _fit(rows: Floats, blend: Floats, labels: Bools, subjects: Ints) -> Floats:
    """Logistic regression in which no member counts against its own opinion."""
    from scipy.optimize import minimize

    weight = 1 / np.bincount(subjects)[subjects]
    scale = np.append(rows[:, :-1].std(axis=0) + 1e-9, 1)
    design = (blend[:, :, None] * (rows / scale)[:, None, :]).reshape(len(rows), -1)
    is_member = np.tile(np.arange(len(scale)) < len(scale) - 1, 2)

    def loss(w: Floats) -> tuple[float, Floats]:
        # A weak prior keeps the weights finite where the classes separate, and alike over time.
        odds = design @ w
        drift = w - np.roll(w, len(scale))  # Each early weight less its late one, and back.
        prior = 0.1 * (w * is_member) @ w + 0.05 * drift @ drift
        gradient = design.T @ (weight * (expit(odds) - labels)) + 0.2 * (w * is_member + drift)
        return weight @ (np.logaddexp(0, odds) - labels * odds) + prior, gradient

    bounds = [(1e-3 if member else None, None) for member in is_member]
    best = minimize(loss, is_member / len(scale), jac=True, method="L-BFGS-B", bounds=bounds)
    return np.asarray(best.x.reshape(2, -1) / scale)
