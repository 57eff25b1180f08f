"""How long a campaign takes against a slow or faulty lab, on a virtual clock.

python -m benchmarks.delivery [--rounds 2000] [--seed 0]

The real delivery rule, with default settings, sends five runs to a model of an append server, on
which every request takes 1 s. The server's own time is the least that any client could take: five
POSTs, and then its time to advance or one GET, whichever is longer.

The same seed gives the same figures on any machine. It exits with 1 if a limit is passed.
"""

import argparse
import random
import sys

from tests.lab.delivery.world import World

RUNS = 5
ADVANCE_SECONDS = (0, 3, 30, 120)
FAULTS = {
    "no fault": (None, 0),
    "503 for 1% of POSTs": (503, 0.01),
    "504 for 1%, but filed": ("filed, 504", 0.01),
    "504 for all, but filed": ("filed, 504", 1),
    "0.1% of POSTs lost": ("dropped", 0.001),
}
MOST_OF_OWN_TIME = 1.4
MOST_OF_FAULTLESS = 1.5


def campaign(rounds, advance, fault=None, share=0, seed=0):
    """Run a campaign to its end, and check that it was exact."""
    random.seed(seed)  # The pauses' jitter.
    chance, spoilt = random.Random(seed), {}

    def draw(number, run):
        if run is None or chance.random() >= share:
            return None
        if fault == "dropped" and spoilt.setdefault(number, run) != run:
            return None  # Two doubts in a round are beyond the guarantee.
        world.faults += 1
        return fault

    world = World("append", draw, RUNS, rounds)
    world.always_slow, world.faults = advance, 0
    world.campaign()
    world.assert_exact()
    return world


def own_time(rounds, advance):
    return rounds * (RUNS + max(advance, 1))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=2000)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    too_slow = False
    for advance in ADVANCE_SECONDS:
        own = own_time(options.rounds, advance)
        print(f"\nA round takes {advance} s to advance: {own / 3600:.1f} h of the server's own")
        print(f"{'':24}{'hours':>7}{'ratio':>7}{'GETs a round':>14}{'s a fault':>11}")
        for name, (fault, share) in FAULTS.items():
            world = campaign(options.rounds, advance, fault, share, options.seed)
            if fault is None:
                faultless, ratio, cost = world.clock, world.clock / own, ""
                too_slow |= ratio > MOST_OF_OWN_TIME
            else:
                ratio = world.clock / faultless
                cost = f"{(world.clock - faultless) / max(world.faults, 1):.0f}"
                too_slow |= fault == 503 and ratio > MOST_OF_FAULTLESS
            gets = world.requests.count(None) / options.rounds
            print(f"{name:24}{world.clock / 3600:7.1f}{ratio:7.2f}{gets:14.1f}{cost:>11}")
    print("\nThe ratio is to the server's own time with no fault, and otherwise to no fault.")
    sys.exit(too_slow)


if __name__ == "__main__":
    main()
