"""Which scorer and policy each run had in which rounds. `erisk rebuild` can change them."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from erisk_client.report.tables import Column, Table, count, share
from erisk_client.store.snapshot import RunPeriod, Snapshot

Period = dict[str, Any]


def covers(period: RunPeriod, number: int | None) -> bool:
    """Whether the round is in the period. Time outside any round counts for the current one."""
    if period.last_round is None:
        return number is None or period.first_round <= number
    return number is not None and period.first_round <= number <= period.last_round


def periods(campaign: Snapshot, run: int) -> list[Period]:
    """A run's periods, oldest first, each with the alerts first raised in it."""
    delays = campaign.delays[run]
    alert_rounds = (delays[delays > 0] - 1).tolist()
    rows = []
    for period in campaign.history(run):
        alerts = sum(covers(period, number) for number in alert_rounds)
        rows.append(
            {
                "run": run,
                "first_round": period.first_round,
                "last_round": period.last_round,
                "name": period.run.name,
                "scorer": period.run.scorer,
                "policy": period.run.policy,
                "models": str(period.models),
                "fingerprint": period.fingerprint,
                "alerts": alerts,
                "share": alerts / max(len(delays), 1),
            }
        )
    return rows


def all_periods(campaign: Snapshot) -> list[Period]:
    return [period for run in campaign.runs for period in periods(campaign, run.number)]


def was_rebuilt(rows: Sequence[Period]) -> bool:
    return any(row["last_round"] is not None for row in rows)


def history_table(rows: Sequence[Period]) -> Table:
    run = [Column("run", "Run"), Column("name", "Name")]
    rest = [
        Column("scorer", "Scorer"),
        Column("policy", "Policy"),
        Column("alerts", "Alerts", count),
        Column("share", "Share", share),
    ]
    if not was_rebuilt(rows):
        return Table("Runs", run + rest, rows)
    period = [
        Column("first_round", "From round", str),
        Column("last_round", "To", str),
        Column("folder", "Models"),
    ]
    named = [row | {"folder": Path(row["models"]).name} for row in rows]
    note = "A rebuild starts a new row. Each row counts the alerts first raised in its rounds."
    return Table("Runs", run + period + rest, named, note=note)
