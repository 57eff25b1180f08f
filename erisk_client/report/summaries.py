"""A campaign's measures and timings as a few lines of text."""

from collections.abc import Mapping
from pathlib import Path

from erisk_client.evaluation.campaign import measure_campaign
from erisk_client.evaluation.truth import match_labels
from erisk_client.report.measures import decision_table
from erisk_client.report.tables import as_text
from erisk_client.report.timing_tables import by_stage, headline
from erisk_client.report.timings import account
from erisk_client.store.snapshot import snapshot
from erisk_client.terminal import printable


def measures_summary(db: Path, labels: Mapping[str, int]) -> str:
    with snapshot(db) as campaign:
        truth = match_labels(campaign, labels)
        measured = measure_campaign(campaign, truth, resamples=0)
    return "\n".join([as_text(decision_table(measured)), *map(printable, truth.remarks)])


def timings_summary(db: Path) -> str:
    with snapshot(db) as campaign:
        time = account(campaign)
    return "\n".join([*headline(time), "", as_text(by_stage(time))])
