"""What a policy's alerts cost on the measure that it is tuned for."""

from collections.abc import Iterator

import numpy as np

from erisk_client.evaluation.decisions import decision_measures, lateness_cost, speed_penalty
from erisk_client.model.arrays import Bools, Floats, Ints
from erisk_client.model.part import State
from erisk_client.model.policy import Aim, Policy, Standing, Trajectories

DEADLINES: dict[Aim, int] = {"erde5": 5, "erde50": 50}


def loss(aim: Aim, delays: Ints, labels: Bools, share: float | None = None) -> Floats:
    """The measure, signed so that less is better, as if `share` of the subjects were positive."""
    measure = decision_measures(delays, labels, share=share)[aim]
    return measure if aim in DEADLINES else -measure


def expected_loss(aim: Aim, delays: Ints, chances: Floats, share: float | None = None) -> Floats:
    """`loss` for subjects who are each positive with some chance, rather than for certain."""
    positives = chances.sum()
    share = share or float(chances.mean())
    subjects = positives / share
    negative = (1 - chances) * (subjects - positives) / (1 - chances).sum()
    alerted = delays > 0
    hits, false_alerts = alerted @ chances, alerted @ negative
    late = np.append(0, _lateness(aim, delays.max()))[delays] @ chances
    if aim in DEADLINES:
        return np.asarray((late + share * false_alerts + positives - hits) / subjects)
    # F1 times the hits' mean speed, which stands in for their median.
    return np.asarray(-2 * (hits - late) / (hits + false_alerts + positives))


def alert_costs(aim: Aim, labels: Bools, rounds: int, share: float | None = None) -> Floats:
    """What a first alert costs, by round and subject, with a last row for no alert at all."""
    found = labels.mean()
    share = share or found
    # F1 is no sum over subjects, but near a value F a false alert costs F / (2 - F) misses.
    # A middling F will do, since the level is tuned on the measure itself afterwards.
    false_alert = share if aim in DEADLINES else 0.5
    # Each negative stands for as many as there would be at that share.
    false_alert *= found / share * (1 - share) / (1 - found)
    missed = labels.astype(float)
    return np.vstack([np.where(labels, _lateness(aim, rounds)[:, None], false_alert), missed])


def _lateness(aim: Aim, rounds: int) -> Floats:
    """What a true alert costs in each round, where a miss costs 1."""
    delays = np.arange(1, rounds + 1)
    if aim in DEADLINES:
        return lateness_cost(delays, DEADLINES[aim])
    return speed_penalty(delays) if aim == "f_latency" else np.zeros(rounds)


def trace(policy: Policy, trajectories: Trajectories) -> Iterator[tuple[Standing, State]]:
    """What the engine would hand the policy in each round."""
    subjects = len(trajectories.labels)
    state = {
        name: np.repeat(np.asarray(value)[None], subjects, axis=0)
        for name, value in policy.initial_state().items()
    }
    for number, read in enumerate(trajectories.read, 1):
        scores, active = trajectories.scores[number - 1].copy(), read == number
        yield Standing(number, scores, read, active, trajectories.probability), state
