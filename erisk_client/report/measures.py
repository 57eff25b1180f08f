"""What `erisk evaluate` and `erisk compare` print."""

import json
import math
from collections.abc import Sequence

import numpy as np

from erisk_client.errors import InputError
from erisk_client.evaluation import PENALTY
from erisk_client.evaluation.bootstrap import Estimate
from erisk_client.evaluation.campaign import Estimates, Measures, values
from erisk_client.evaluation.decisions import LOWER_IS_BETTER, MEASURES
from erisk_client.evaluation.ranking import RANKED_AFTER, RANKING_MEASURES
from erisk_client.report.tables import MISSING, Record, Table, heading, plural, render

USUAL_MEASURES = ("f1", "erde5", "erde50", "f_latency", "ndcg100")
_CAVEATS = {
    "missed_rounds": "{campaign} has a gap: it missed {rounds}, "
    "so the lab's own figures may differ.",
    "stale_rounds": "Run {run} has a stale answer at the lab in {rounds}; "
    "alerts raised there count from its next answer.",
    "unsure_rounds": "Run {run} may have a stale answer at the lab in {rounds}.",
    "rebuilt_rounds": "Run {run} changed its scorer or policy in {rounds}.",
}


def measures_text(measured: Measures, form: str, intervals: bool) -> str:
    """All that `erisk evaluate` prints."""
    if form == "json":
        return json.dumps(measured.records(), indent=2)
    if form == "csv":
        return render([_flat_table(measured, intervals)], form)
    tables = [decision_table(measured)]
    if measured.runs[0].rounds:
        if intervals:
            tables.append(interval_table(measured))
        tables.append(ranking_table(measured, intervals))
    return render(tables, form)


def comparison_text(
    measured: Measures, form: str, names: Sequence[str], against: str | None
) -> str:
    """All that `erisk compare` prints."""
    ids = [run.id for run in measured.runs]
    if against is not None and against not in ids:
        raise InputError(f"--against {against}: choose from {', '.join(ids)}")
    for name in names:
        if name not in measured.names:
            raise InputError(f"--measure {name}: choose from {', '.join(measured.names)}")
    if form == "json":
        return json.dumps(measured.comparison(names, against), indent=2)
    if form == "csv":
        rows = measured.comparison(names, against)["differences"]
        for row in rows:
            row["low"], row["high"] = row["interval"] or (None, None)
        columns = ["measure", "id", "against", "value", "against_value", "difference"]
        return render([Table("", [*columns, "low", "high", "beyond_noise"], rows)], form)
    tables = [decision_table(measured)]
    if len(ids) > 1:
        tables += [_difference_table(measured, name, against) for name in names or USUAL_MEASURES]
    return render(tables, form)


def decision_table(measured: Measures) -> Table:
    runs, truth = measured.runs, measured.truth
    leaders = {
        name: _clear_leaders(name, {run.id: run.decisions[name] for run in runs})
        for name in MEASURES
    }
    rows = []
    for run in runs:
        row = {"run": run.id, "name": run.name, "alerts": run.alerts, **values(run.decisions)}
        rows.append(row | {"bold": [name for name in MEASURES if run.id in leaders[name]]})
    columns = ["run", "name", "alerts", *MEASURES]
    if not runs[0].rounds:
        return Table("Decisions", columns, rows, note="No round has been answered yet.")

    subjects = f"{plural(len(truth.ids), 'subject')}, {truth.positive.sum():,} positive"
    notes = [f"{subjects}, after {plural(runs[0].rounds, 'round')}."]
    if runs[0].letter:
        firsts = [run for run in runs if run.number == 0]
        notes = [f"{subjects}."]
        notes += [
            f"{run.letter} is {run.db}, after {plural(run.rounds, 'round')}." for run in firsts
        ]
    if measured.p != PENALTY:
        notes.append(f"Speed uses p = {measured.p:g}, where the lab uses {PENALTY}.")
    everyone = {"name": "alert on everyone", "alerts": len(truth.ids), **values(measured.baseline)}
    return Table("Decisions", columns, rows, [everyone], " ".join(notes + _caveats(measured)))


def warnings_of(measured: Measures, form: str) -> list[str]:
    """For standard error. JSON and CSV have no notes to hold the caveats."""
    return measured.truth.remarks + (_caveats(measured) if form in ("json", "csv") else [])


def _caveats(measured: Measures) -> list[str]:
    """Gaps, stale answers and rebuilds."""
    notes = []
    for run in measured.runs:
        campaign = f"Campaign {run.letter}" if run.letter else "The campaign"
        for kind, numbers in run.caveats.items():
            if numbers:
                rounds = round_list(numbers)
                notes.append(_CAVEATS[kind].format(campaign=campaign, run=run.id, rounds=rounds))
    return list(dict.fromkeys(notes))  # The runs of a campaign share its gaps.


def round_list(numbers: Sequence[int], most: int = 8) -> str:
    """Ascending rounds in words, such as "rounds 3 to 5, 9"."""
    spans: list[list[int]] = []
    for number in numbers:
        if spans and spans[-1][-1] == number - 1:
            spans[-1].append(number)
        else:
            spans.append([number])
    shown = [f"{span[0]} to {span[-1]}" if len(span) > 1 else str(span[0]) for span in spans[:most]]
    text = ("round " if len(numbers) == 1 else "rounds ") + ", ".join(shown)
    if len(spans) > most:
        text += f" and {sum(map(len, spans[most:])):,} more"
    return text


def interval_table(measured: Measures) -> Table:
    """A column for each run, since a row of eight intervals would not fit a page."""
    decisions = {f"run {run.id}": run.decisions for run in measured.runs}
    rows = [_across_runs(name, decisions, intervals=True) for name in MEASURES]
    note = "In brackets, the middle 95% of the values on resamples of the subjects."
    runs = dict.fromkeys(decisions, str)
    return Table("Decisions with 95% intervals", ["measure", *runs], rows, note=note, numbers=runs)


def ranking_table(measured: Measures, intervals: bool = False) -> Table:
    """The lab's layout: a column for each run, and three rows for each number of writings."""
    rows = []
    for read in measured.runs[0].rankings:
        rankings = {f"run {run.id}": run.rankings[read] for run in measured.runs}
        for name in RANKING_MEASURES:
            rows.append({"writings": read, **_across_runs(name, rankings, intervals)})
    runs = dict.fromkeys(rankings, str)
    title = "Rankings with 95% intervals" if intervals else "Rankings"
    return Table(title, ["writings", "measure", *runs], rows, numbers=runs)


def _across_runs(name: str, runs: dict[str, Estimates], intervals: bool) -> Record:
    estimates = {run: each[name] for run, each in runs.items()}
    shown = {run: _shown(name, estimate, intervals) for run, estimate in estimates.items()}
    return {"measure": heading(name), **shown, "bold": _clear_leaders(name, estimates)}


def _shown(name: str, estimate: Estimate, with_interval: bool) -> str:
    if math.isnan(estimate.value):
        return MISSING
    style = _style(name)
    if with_interval and estimate.interval:
        low, high = estimate.interval
        return f"{estimate.value:{style}} ({low:{style}}–{high:{style}})"
    return f"{estimate.value:{style}}"


def _style(name: str) -> str:
    return ",.1f" if name == "latency" else ".3f"


def _flat_table(measured: Measures, intervals: bool) -> Table:
    """Every measure of a run in one row, with the same columns however far the campaign went."""
    # 250 comes last, so that the older columns keep their places.
    moments = sorted(RANKED_AFTER, key=lambda read: read == 250)
    names = [*MEASURES, *(f"{name}_at_{read}" for read in moments for name in RANKING_MEASURES)]
    columns = ["run", "name", "alerts", *names, "missed_rounds", "stale_rounds"]
    if intervals:
        columns += [f"{name}_{end}" for name in names for end in ("low", "high")]
    rows = []
    for run in measured.runs:
        row = {"run": run.number, "name": run.name, "alerts": run.alerts, **values(run.estimates)}
        row |= {kind: len(rounds) for kind, rounds in run.caveats.items()}
        for name, estimate in run.estimates.items():
            row[f"{name}_low"], row[f"{name}_high"] = estimate.interval or (None, None)
        rows.append(row)
    return Table("", columns, rows)


def _difference_table(measured: Measures, name: str, against: str | None) -> Table:
    """The runs from best to worst on one measure, each against one run: by default, the best."""
    runs = {run.id: run for run in measured.runs}
    estimates = {id_: run.estimates[name] for id_, run in runs.items()}
    order = _best_first(name, estimates)
    against = against or order[0]

    style, rows = f"+{_style(name)}", []
    for id_ in order:
        row = {"run": id_, "name": runs[id_].name}
        row["value (95%)"] = _shown(name, estimates[id_], with_interval=True)
        difference = estimates[id_] - estimates[against]
        if id_ != against and difference.interval:
            low, high = difference.interval
            row[f"minus {against}"] = f"{difference.value:{style}}"
            row["paired 95%"] = f"{low:{style}} to {high:{style}}"
            row["verdict"] = _verdict(name, difference, lower=high < 0)
        rows.append(row)
    numbers = dict.fromkeys(["value (95%)", f"minus {against}", "paired 95%"], str)
    columns = ["run", "name", *numbers, "verdict"]
    return Table(f"{_title(name)}, best first", columns, rows, numbers=numbers)


def _verdict(name: str, difference: Estimate, lower: bool) -> str:
    if difference.always_zero:
        return "the same"
    if not difference.beyond_noise:
        return "within noise"
    return "better" if lower == (name in LOWER_IS_BETTER) else "worse"


def _title(measure: str) -> str:
    name, _, read = measure.partition("_at_")
    if read:
        return f"{heading(name)} after {plural(int(read), 'writing')}"
    return f"{heading(name)} in the latest round" if name in RANKING_MEASURES else heading(name)


def _best_first(name: str, estimates: Estimates) -> list[str]:
    """The runs in order of merit. NumPy sorts undefined values last."""
    sign = 1 if name in LOWER_IS_BETTER else -1
    runs, losses = list(estimates), [sign * each.value for each in estimates.values()]
    return [runs[at] for at in np.argsort(losses, kind="stable")]


def _clear_leaders(name: str, estimates: Estimates) -> list[str]:
    """The best run, if it leads every other beyond noise. Runs that never differ count as one."""
    best = estimates[_best_first(name, estimates)[0]]
    leads = {run: best - each for run, each in estimates.items() if not math.isnan(each.value)}
    leaders = [run for run, lead in leads.items() if lead.always_zero]
    rivals = [lead for run, lead in leads.items() if run not in leaders]
    return leaders if rivals and all(lead.beyond_noise for lead in rivals) else []
