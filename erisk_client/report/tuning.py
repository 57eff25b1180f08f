"""What `erisk train` and `erisk tune` found, as tables."""

from erisk_client.lineup.models import Models, in_words
from erisk_client.report.tables import Table
from erisk_client.training.tuning import Candidate, Tuning

_MEASURES = ["f_latency", "f1", "erde5", "erde50"]
_COLUMNS = ["run", "scorer", "expected", *_MEASURES, "policy", "varied"]


def training_table(models: Models) -> Table:
    measures = {row["run"]: row for row in models.measures}
    rows = [run | measures.get(n, {"run": n}) for n, run in enumerate(models.describe())]
    columns = ["run", "name", "scorer"]
    notes = []
    if measures:
        columns += _MEASURES
        notes.append("Measured on held-out subjects. Where a run has an aim, its policy was tuned")
        notes.append("on those, so its figures are a little too good.")
    if len(measures) < len(rows):
        notes.append("--folds 5 also measures runs that have no aim, bar EARLIEST's own policy.")
    return Table("Runs", [*columns, "policy"], rows, note=" ".join(notes))


def tuning_tables(tuning: Tuning, joined: bool = False) -> list[Table]:
    """One for each aim or, as CSV needs, one for all."""
    if joined:
        rows = [_row(tuning, each) | {"aim": each.aim} for each in tuning.candidates]
        return [Table("Candidates", ["aim", *_COLUMNS], rows)]
    tables = []
    for aim in dict.fromkeys(candidate.aim for candidate in tuning.candidates):
        found = [candidate for candidate in tuning.candidates if candidate.aim == aim]
        tried = sum(candidate.choice.tried for candidate in found)
        note = (
            f"Sorted by Expected: the {aim} that the search expects on new data. The other "
            f"figures are what was measured, after {tried:,} policy settings were tried, so they "
            "are a little too good."
        )
        rows = [_row(tuning, candidate) for candidate in found]
        footer = [{"scorer": "alert on everyone", **tuning.everyone}]
        tables.append(Table(f"Best first for {aim}", _COLUMNS, rows, footer, note))
    return tables


def _row(tuning: Tuning, candidate: Candidate) -> dict[str, object]:
    row: dict[str, object] = {
        "scorer": candidate.scorer,
        "expected": candidate.expected,
        "policy": in_words(tuning.lineup.table(candidate.choice.policy)),
        "varied": tuning.varied.get(candidate.scorer, ""),
        **candidate.measures,
    }
    for number, run in enumerate(tuning.lineup.runs):
        if run.scorer == candidate.scorer and run.policy is candidate.choice.policy:
            row.setdefault("run", number)
    return row
