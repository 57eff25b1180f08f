"""The words and tables of `erisk timings`, from what `timings.account` gives."""

import json
from dataclasses import replace

from erisk_client.report.status import history_table, was_rebuilt
from erisk_client.report.tables import (
    STAGES,
    Record,
    Table,
    duration,
    lines,
    paragraph,
    plural,
    render,
    share,
)
from erisk_client.store.snapshot import incident_summary

_LISTED = 10
"""Of the launches, which a supervisor's restarts can make very many."""


def timings_text(time: Record, form: str, by: str | None = None) -> str:
    """All that `erisk timings` prints. `by` names one table, which is all that CSV can hold."""
    if form == "json":
        return json.dumps(time, indent=2)
    if by or form == "csv":
        return render([tables_of(time)[by or "stage"]], form)
    tables = overview(time)
    if was_rebuilt(time["history"]):
        tables.append(history_table(time["history"]))
    blocks = [lines(headline(time)) if form == "table" else "", render(tables, form)]
    if time["statement"]:
        blocks.append(paragraph(f"For a paper: {time['statement']}", form))
    return "\n\n".join(blocks).strip()


def headline(time: Record) -> list[str]:
    """The answer to "why is it slow?" in a few sentences."""
    if not time["wall"]:
        return ["No time has been recorded yet."]
    top = max(time["by_stage"], key=lambda row: row["seconds"])
    largest = f"The largest stage is {top['stage']}, at {share(top['share'])} of the time"
    if parts := [row for row in time["by_part"] if row["stage"] == top["stage"]]:
        largest += f"; {parts[0]['part']} takes {share(parts[0]['share'])}"
    told = [
        f"{plural(time['rounds'], 'round')}, {plural(time['writings'], 'writing')} and "
        f"{plural(time['runs'], 'run')} took {duration(time['wall'])}",
        largest,
    ]
    if time["requests"]:
        told.append(f"{time['failed_requests']:,} of {plural(time['requests'], 'request')} failed")
    for row in time["by_scorer"]:
        if row["calls"] or row["cached"]:  # A local model counts neither.
            calls = (
                f"{row['scorer']} made {plural(row['calls'], 'call')} and saved {row['saved']:,}"
            )
            waited = f"; it waited {duration(row['waited'])} to try again" if row["waited"] else ""
            told.append(calls + waited)
    if time["incidents"]:
        told.append(f"Incidents: {incident_summary(each['kind'] for each in time['incidents'])}")
    pace = time["seconds_per_writing_and_run"]
    slower = time["seconds_per_writing_and_run_with_downtime"]
    if time["downtime"]:
        launches = plural(len(time["by_launch"]), "launch")
        told.append(f"It was also down for {duration(time['downtime'])} between {launches}")
    if pace:
        down = f", or {duration(slower)} with downtime" if time["downtime"] else ""
        told.append(f"Per writing and run (time / rounds / runs): {duration(pace)}{down}")
    return [f"{sentence}." for sentence in told]


def overview(time: Record) -> list[Table]:
    """Every table that has something to say, short enough to read."""
    by = tables_of(time)
    slowest = replace(by["round"], title="The slowest rounds", rows=time["slowest_rounds"])
    if len(time["by_launch"]) > _LISTED:
        latest = time["by_launch"][-_LISTED:]
        by["launch"] = replace(by["launch"], title=f"The last {_LISTED} launches", rows=latest)
    tables = [by["stage"], by["run"], by["feature"], by["scorer"], slowest]
    tables += [by["cause"], by["incident"]]
    tables += [table for table in (by["launch"], by["hardware"]) if len(table.rows) > 1]
    return [table for table in tables if table.rows and time["wall"]]


def tables_of(time: Record) -> dict[str, Table]:
    """Each whole, under its name for `--by`."""
    rounds = ["round", "writings", "seconds", *STAGES[1:]]
    causes = ["cause", "gets", "posts", "failing", "paused", "seconds"]
    incidents = ["time", "round", "run", "kind", "detail"]
    launches = ["launch", "started", "downtime_before", "seconds", "first_round", "last_round"]
    launches += ["state", "reason", "peak_memory"]
    return {
        "stage": _by_stage(time),
        "run": _by_run(time),
        "feature": _by_feature(time),
        "scorer": _by_scorer(time),
        "round": Table("By round", rounds, time["by_round"]),
        "cause": Table("Failed requests", causes, time["by_cause"]),
        "incident": Table("Incidents", incidents, time["incidents"]),
        "launch": Table("Launches", launches, time["by_launch"]),
        "hardware": _by_hardware(time),
        "history": history_table(time["history"]),
    }


def _by_stage(time: Record) -> Table:
    footer = [{"stage": "wall time", "seconds": time["wall"], **time["a_round"]}]
    if time["wall"] and abs(time["unaccounted"]) > 0.005 * time["wall"]:
        lost = {"seconds": time["unaccounted"], "share": time["unaccounted"] / time["wall"]}
        footer.insert(0, {"stage": "unaccounted", **lost})
    columns = ["stage", "seconds", "share", "median", "p95", "max"]
    note = "The median, 95th percentile and maximum are of one round."
    return Table("By stage", columns, time["by_stage"], footer, note)


def _by_run(time: Record) -> Table:
    rest = sum(time["stages"].values()) - sum(row["seconds"] for row in time["by_run"])
    footer = [{"name": "common to all", "seconds": rest}]
    columns = ["run", "name", "own", "shared", "sending", "seconds"]
    note = "Shared work is split evenly between the runs that use it."
    return Table("By run", columns, time["by_run"], footer, note)


def _by_feature(time: Record) -> Table:
    rows = [row | {"runs": " ".join(map(str, row["runs"]))} for row in time["by_part"]]
    columns = ["part", "stage", "runs", "seconds", "share"]
    note = 'The row called "run N" is that run\'s policy.'
    return Table("By feature, scorer and policy", columns, rows, note=note)


def _by_scorer(time: Record) -> Table:
    rows = []
    for row in time["by_scorer"]:
        counted = ", ".join(f"{what}: {number:,}" for what, number in row["other"].items())
        rows.append(row | {"other": counted})
    columns = ["scorer", "calls", "prompt_tokens", "reply_tokens", "saved", "cached", "skipped"]
    columns += ["retries", "waited"]
    if any(row["other"] for row in rows):
        columns.append("other")
    note = "Saved calls are those cached and those skipped. Local models count no calls."
    return Table("Calls to models", columns, rows, note=note, numbers={"other": str})


def _by_hardware(time: Record) -> Table:
    """A row for each launch whose hardware or versions are not those of the one before."""
    rows, before = [], None
    for launch in time["by_launch"]:
        setup = (launch["hardware"], launch["versions"])
        if launch["hardware"] and setup != before:
            versions = ", ".join(" ".join(pair) for pair in launch["versions"].items())
            rows.append({"launch": launch["launch"], **launch["hardware"], "versions": versions})
            before = setup
    columns = ["launch", "processor", "cores", "memory", "gpu", "versions"]
    return Table("Hardware and software, from the launch that changed them", columns, rows)
