"""What `erisk evaluate` and `erisk compare` print."""

import math
from collections.abc import Mapping, Sequence

from erisk_client.evaluation.bootstrap import Estimate
from erisk_client.evaluation.campaign import (
    CampaignMeasures,
    Comparison,
    RunMeasures,
    best_first,
    clear_leaders,
    values,
)
from erisk_client.evaluation.decisions import LOWER_IS_BETTER, MEASURES, PENALTY
from erisk_client.evaluation.ranking import RANKED_AFTER, RANKING_MEASURES
from erisk_client.report.tables import (
    BOLD_FORMS,
    MISSING,
    RUN_COLUMNS,
    Column,
    Record,
    Table,
    as_json,
    count,
    fixed,
    plural,
    render,
    round_list,
    signed,
)

HEADINGS = {
    "precision": "P",
    "recall": "R",
    "f1": "F1",
    "erde5": "ERDE5",
    "erde50": "ERDE50",
    "latency": "Latency",
    "speed": "Speed",
    "f_latency": "F-latency",
    "p10": "P@10",
    "ndcg10": "NDCG@10",
    "ndcg100": "NDCG@100",
}
USUAL_MEASURES = ("f1", "erde5", "erde50", "f_latency", "ndcg100")
BOLD_NOTE = "Bold marks the best, if its lead is beyond noise (95%, paired bootstrap)."


def places(measure: str) -> int:
    return 1 if measure == "latency" else 3


DECISION_COLUMNS = [
    *RUN_COLUMNS,
    Column("alerts", "Alerts", count),
    *(Column(name, HEADINGS[name], fixed(places(name))) for name in MEASURES),
]


def measures_text(measured: CampaignMeasures, form: str, intervals: bool) -> str:
    """All that `erisk evaluate` prints."""
    if form == "json":
        return as_json(measured.records())
    if form == "csv":
        return render([_flat_table(measured, intervals)], form)
    bold = form in BOLD_FORMS
    tables = [decision_table(measured, bold)]
    if measured.rounds:
        if intervals:
            tables.append(interval_table(measured, bold))
        tables.append(ranking_table(measured, intervals, bold))
    return render(tables, form)


def comparison_text(
    comparison: Comparison, form: str, measures: Sequence[str], against: str | None
) -> str:
    """All that `erisk compare` prints."""
    if form == "json":
        return as_json(comparison.record(measures, against))
    if form == "csv":
        return render([_flat_differences(comparison.differences(measures, against))], form)
    tables = [_side_by_side(comparison, form in BOLD_FORMS)]
    if len(comparison.runs) > 1:
        for measure in measures or USUAL_MEASURES:
            tables.append(_difference_table(comparison, measure, against))
    return render(tables, form)


def decision_table(measured: CampaignMeasures, bold: bool = False) -> Table:
    rows = _decision_rows({str(run.number): run for run in measured.runs}, bold)
    if not measured.rounds:
        return Table("Decisions", DECISION_COLUMNS, rows, note="No round has been answered yet.")
    about = f"{_subjects_in_words(measured)}, after {plural(measured.rounds, 'round')}."
    return _with_baseline(rows, measured, [about], caveats({"": measured}))


def _side_by_side(comparison: Comparison, bold: bool) -> Table:
    first = comparison.campaigns["A"]
    about = [f"{_subjects_in_words(first)}."]
    for letter, campaign in comparison.campaigns.items():
        about.append(f"{letter} is {campaign.path}, after {plural(campaign.rounds, 'round')}.")
    rows = _decision_rows(comparison.runs, bold)
    return _with_baseline(rows, first, about, caveats(comparison.campaigns))


def _with_baseline(
    rows: list[Record], measured: CampaignMeasures, about: list[str], doubts: list[str]
) -> Table:
    if measured.p != PENALTY:
        about = [*about, f"Speed uses p = {measured.p:g}, where the lab uses {PENALTY}."]
    note = _with_bold_note(" ".join(about + doubts), rows)
    return Table("Decisions", DECISION_COLUMNS, rows, _decision_rows({"": measured.baseline}), note)


def _decision_rows(runs: Mapping[str, RunMeasures], bold: bool = False) -> list[Record]:
    rows: dict[str, Record] = {
        key: {
            "run": key,
            "name": run.name,
            "alerts": run.alerts,
            **values(run.decisions),
            "bold": [],
        }
        for key, run in runs.items()
    }
    if bold:
        for measure in MEASURES:
            estimates = {key: run.decisions[measure] for key, run in runs.items()}
            for key in clear_leaders(measure, estimates):
                rows[key]["bold"].append(measure)
    return list(rows.values())


def _subjects_in_words(measured: CampaignMeasures) -> str:
    truth = measured.truth
    return f"{plural(len(truth.ids), 'subject')}, {truth.positive.sum():,} positive"


def caveats(campaigns: Mapping[str, CampaignMeasures]) -> list[str]:
    """Gaps, stale answers and rebuilds. The keys are letters, or "" for a campaign on its own."""
    return [note for letter, each in campaigns.items() for note in _caveats(each, letter)]


def _caveats(measured: CampaignMeasures, letter: str) -> list[str]:
    notes = []
    missed = sorted({number for run in measured.runs for number in run.missed_rounds})
    if missed:
        campaign = f"Campaign {letter}" if letter else "The campaign"
        notes.append(
            f"{campaign} has a gap: it missed {round_list(missed)}, "
            "so the lab's own figures may differ."
        )
    for run in measured.runs:
        if run.stale_rounds:
            notes.append(
                f"Run {letter}{run.number} has a stale answer at the lab in "
                f"{round_list(run.stale_rounds)}; alerts raised there count from its next answer."
            )
        if run.unsure_rounds:
            notes.append(
                f"Run {letter}{run.number} may have a stale answer at the lab in "
                f"{round_list(run.unsure_rounds)}."
            )
        if run.rebuilt_rounds:
            notes.append(
                f"Run {letter}{run.number} changed its scorer or policy in "
                f"{round_list(run.rebuilt_rounds)}."
            )
    return notes


def interval_table(measured: CampaignMeasures, bold: bool = False) -> Table:
    """A column for each run, since a row of eight intervals would not fit a page."""
    rows = []
    for measure in MEASURES:
        estimates = {str(run.number): run.decisions[measure] for run in measured.runs}
        rows.append(_measure_row(measure, estimates, intervals=True, bold=bold))
    columns = [Column("measure", "Measure"), *_run_columns(measured)]
    note = "In brackets, the middle 95% of the values on resamples of the subjects."
    return Table("Decisions with 95% intervals", columns, rows, note=_with_bold_note(note, rows))


def ranking_table(measured: CampaignMeasures, intervals: bool = False, bold: bool = False) -> Table:
    """The lab's layout: a column for each run, and three rows for each number of writings."""
    rows = []
    for read in measured.runs[0].rankings:
        for measure in RANKING_MEASURES:
            estimates = {str(run.number): run.rankings[read][measure] for run in measured.runs}
            rows.append({"read": read, **_measure_row(measure, estimates, intervals, bold)})
    columns = [Column("read", "Writings", count), Column("measure", "Measure")]
    title = "Rankings with 95% intervals" if intervals else "Rankings"
    return Table(title, columns + _run_columns(measured), rows, note=_with_bold_note("", rows))


def _run_columns(measured: CampaignMeasures) -> list[Column]:
    return [Column(str(run.number), f"Run {run.number}", str) for run in measured.runs]


def _measure_row(
    measure: str, estimates: Mapping[str, Estimate], intervals: bool, bold: bool
) -> Record:
    row: Record = {key: _shown(measure, estimate, intervals) for key, estimate in estimates.items()}
    row["measure"] = HEADINGS[measure]
    row["bold"] = clear_leaders(measure, estimates) if bold else []
    return row


def _with_bold_note(note: str, rows: list[Record]) -> str:
    if any(row["bold"] for row in rows):
        return f"{note} {BOLD_NOTE}".strip()
    return note


def _shown(measure: str, estimate: Estimate, with_interval: bool) -> str:
    if math.isnan(estimate.value):
        return MISSING
    write = fixed(places(measure))
    if with_interval and estimate.interval:
        low, high = estimate.interval
        return f"{write(estimate.value)} ({write(low)}–{write(high)})"
    return write(estimate.value)


def _flat_table(measured: CampaignMeasures, intervals: bool = False) -> Table:
    """Every measure of a run in one row, with the same columns however far the campaign went."""
    # 250 comes last, so that the older columns keep their places.
    moments = sorted(RANKED_AFTER, key=lambda read: read == 250)
    rankings = [f"{name}_at_{read}" for read in moments for name in RANKING_MEASURES]
    keys = ["run", "name", "alerts", *MEASURES, *rankings, "missed_rounds", "stale_rounds"]
    if intervals:
        keys += [f"{name}_{end}" for name in (*MEASURES, *rankings) for end in ("low", "high")]
    rows = []
    for run in measured.runs:
        row: Record = {
            "run": run.number,
            "name": run.name,
            "alerts": run.alerts,
            **values(run.estimates),
            "missed_rounds": len(run.missed_rounds),
            "stale_rounds": len(run.stale_rounds),
        }
        for name, estimate in run.estimates.items():
            row[f"{name}_low"], row[f"{name}_high"] = estimate.interval or (None, None)
        rows.append(row)
    return Table("Measures", [Column(key, key) for key in keys], rows)


def _difference_table(comparison: Comparison, measure: str, against: str | None) -> Table:
    """The runs from best to worst on one measure, each against one run: by default, the best."""
    runs = comparison.runs
    estimates = {id_: run.estimates[measure] for id_, run in runs.items()}
    order = best_first(measure, estimates)
    against = against or order[0]

    write = signed(places(measure))
    rows = []
    for id_ in order:
        row: Record = {"run": id_, "name": runs[id_].name}
        row["value"] = _shown(measure, estimates[id_], with_interval=True)
        if id_ != against:
            difference = estimates[id_] - estimates[against]
            row |= values({"difference": difference})
            row["interval"] = difference.interval
            row["verdict"] = _verdict(measure, difference)
        rows.append(row)
    columns = [
        *RUN_COLUMNS,
        Column("value", "Value (95%)", str),
        Column("difference", f"Minus {against}", write),
        Column("interval", "Paired 95%", lambda ends: " to ".join(map(write, ends))),
        Column("verdict", "Verdict"),
    ]
    return Table(f"{_title(measure)}, best first", columns, rows)


def _verdict(measure: str, difference: Estimate) -> str | None:
    if difference.interval is None:
        return None
    if difference.always_zero:
        return "the same"
    if not difference.beyond_noise:
        return "within noise"
    lower = difference.interval[1] < 0
    return "better" if lower == (measure in LOWER_IS_BETTER) else "worse"


def _title(measure: str) -> str:
    name, _, read = measure.partition("_at_")
    if read:
        return f"{HEADINGS[name]} after {plural(int(read), 'writing')}"
    if name in RANKING_MEASURES:
        return f"{HEADINGS[name]} in the latest round"
    return HEADINGS[name]


def _flat_differences(differences: list[Record]) -> Table:
    rows = []
    for row in differences:
        low, high = row["interval"] or (None, None)
        rows.append(row | {"low": low, "high": high})
    keys = ["measure", "id", "against", "value", "against_value", "difference", "low", "high"]
    return Table("Differences", [Column(key, key) for key in [*keys, "beyond_noise"]], rows)
