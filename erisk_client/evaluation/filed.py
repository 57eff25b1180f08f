"""A run's answers as the lab filed them.

They are the stored answers, less two kinds that were never sent: a stale one, whose place an older
answer took, and a missed one, whose round went by without this database.
"""

import numpy as np
from numpy.typing import NDArray

from erisk_client.store.schema import MISSED, STALE
from erisk_client.store.snapshot import Snapshot


class Filed:
    def __init__(self, campaign: Snapshot, run: int) -> None:
        self._campaign = campaign
        self._run = run
        self.stale_rounds = self._rounds_with(STALE)
        self.missed_rounds = self._rounds_with(MISSED)
        self.unsure_rounds = sorted(
            {row.round for row in campaign.incidents() if (row.kind, row.run) == ("unsure", run)}
        )
        """Their answers were sent, but the lab may hold older ones. They count as filed."""
        self._unsent = {*self.stale_rounds, *self.missed_rounds}

    def delays(self) -> NDArray[np.int64]:
        """By subject. An alert first raised in an unsent answer arrived with the next one."""
        delays: NDArray[np.int64] = self._campaign.delays[self._run].copy()
        for number in sorted(self._unsent):
            is_last = number == self._campaign.rounds[-1].number
            delays[delays == number + 1] = 0 if is_last else number + 2
        return delays

    def scores(self, number: int) -> NDArray[np.float64]:
        """By subject. For an unsent answer, those of the latest one before it that was sent."""
        while number > 0 and number in self._unsent:
            number -= 1
        return self._campaign.answer(self._run, number).scores

    def _rounds_with(self, status: str) -> list[int]:
        return [number for number, run in self._campaign.answers_with(status) if run == self._run]
