"""Logistic regression by dual coordinate descent (Yu, Huang and Lin 2011).

It is liblinear's method, and finds the same weights. liblinear first copies the rows, which more
than doubles the memory that training on a large corpus needs.
"""

import math
from functools import partial

import numpy as np

from erisk_client.model.arrays import Bools, Floats, Ints, Sparse, compiled, inlined

_FIRST_ODDS = -20.0  # Rows start with next to no share in the weights.


def solve(
    rows: Sparse, labels: Bools, costs: Floats, tolerance: float, passes: int
) -> tuple[Floats, float]:
    """The weights and the bias, both under an L2 penalty. `costs` has each row's C."""
    terms = rows.indices.view(f"u{rows.indices.itemsize}")  # Spares a check for negative ones.
    signs, chance = np.where(labels, 1.0, -1.0), np.random.default_rng(0)
    odds, shares = np.full(len(labels), _FIRST_ODDS), np.zeros(len(labels))
    weights = np.zeros(rows.shape[1] + 1)
    for _ in range(passes):
        order = chance.permutation(len(labels))
        gap = _improve(rows.indptr, terms, rows.data, signs, costs, order, odds, shares, weights)
        if gap < tolerance:
            break
    return weights[:-1], float(weights[-1])


@compiled
def _improve(
    bounds: Ints,
    terms: Ints,
    values: Floats,
    signs: Floats,
    costs: Floats,
    order: Ints,
    odds: Floats,
    shares: Floats,
    weights: Floats,
) -> float:
    """One pass over the rows. Returns how far the worst of them was from its optimum.

    The weights are the sum of sign · share · row, and a share is cost · sigmoid(odds). At the
    optimum, a row's odds are minus its margin.
    """
    worst = 0.0
    for row in order:
        own, amounts = terms[bounds[row] : bounds[row + 1]], values[bounds[row] : bounds[row + 1]]
        product, square = _products(own, amounts, weights)
        margin = signs[row] * product
        worst = max(worst, abs(odds[row] + margin))
        odds[row] = _root(margin - square * shares[row], square * costs[row], odds[row])
        share = costs[row] / (1 + math.exp(-odds[row]))
        step = signs[row] * (share - shares[row])
        shares[row] = share
        for i in range(len(own)):
            weights[own[i]] += step * amounts[i]
        weights[-1] += step
    return worst


@partial(compiled, fastmath=True)
def _products(terms: Ints, values: Floats, weights: Floats) -> tuple[float, float]:
    """Of a row with the weights and with itself. The bias is the weight of a term that is 1."""
    product, square = weights[-1], 1.0
    for i in range(len(terms)):
        product += weights[terms[i]] * values[i]
        square += values[i] * values[i]
    return product, square


@inlined
def _root(offset: float, scale: float, guess: float) -> float:
    """The x at which x + offset + scale · sigmoid(x) is 0, by Newton's method.

    The curve bends at 0, so the steps only settle if they stay on the root's side of that.
    """
    side = -1.0 if offset + scale / 2 > 0 else 1.0
    x = guess
    for _ in range(100):
        x = side * max(side * x, 0.0)
        sigmoid = 1 / (1 + math.exp(-x))
        step = (x + offset + scale * sigmoid) / (1 + scale * sigmoid * (1 - sigmoid))
        x -= step
        if abs(step) < 1e-10:
            break
    return x
