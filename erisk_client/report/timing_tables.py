"""The words and tables of `erisk timings`, from what `timings.account` gives."""

from erisk_client.report.status import history_table, was_rebuilt
from erisk_client.report.tables import (
    RUN_COLUMNS,
    Column,
    Record,
    Table,
    as_json,
    clock,
    count,
    duration,
    paragraph,
    plural,
    render,
    share,
    size,
)
from erisk_client.report.timings import ROUND_STAGES
from erisk_client.store.snapshot import incident_summary
from erisk_client.terminal import printable

_TOTAL = Column("seconds", "Total", duration)
_SHARE = Column("share", "Share", share)
_ROUND = [Column("round", "Round", str), Column("writings", "Writings", count), _TOTAL]
_LISTED = 10
"""Of the launches, which a supervisor's restarts can make very many."""


def headline(time: Record) -> list[str]:
    """The answer to "why is it slow?" in a few sentences."""
    if not time["wall"]:
        return ["No time has been recorded yet."]
    lines = [
        f"{plural(time['rounds'], 'round')}, {plural(time['writings'], 'writing')} and "
        f"{plural(time['runs'], 'run')} took {duration(time['wall'])}."
    ]
    lines.append(_largest_stage(time))
    if time["requests"]:
        lines.append(
            f"{time['failed_requests']:,} of {plural(time['requests'], 'request')} failed."
        )
    for row in time["by_scorer"]:
        if row["calls"] or row["saved"] or row["retries"]:
            lines.append(_calls_in_words(row))
    if was_rebuilt(time["history"]):
        lines.append("A rebuild changed what some runs use.")
    if time["incidents"]:
        lines.append(incidents_in_words(time))
    if time["downtime"]:
        launches = plural(len(time["by_launch"]), "launch")
        lines.append(f"It was also down for {duration(time['downtime'])} between {launches}.")
    if time["rounds"]:
        pace = duration(time["seconds_per_writing_and_run"])
        if time["downtime"]:
            slower = duration(time["seconds_per_writing_and_run_with_downtime"])
            pace += f", or {slower} with downtime"
        lines.append(f"Per writing and run (time / rounds / runs): {pace}.")
    return lines


def incidents_in_words(time: Record) -> str:
    return f"Incidents: {incident_summary(incident['kind'] for incident in time['incidents'])}."


def _largest_stage(time: Record) -> str:
    top = max(time["by_stage"], key=lambda row: row["seconds"])
    sentence = f"The largest stage is {top['stage']}, at {share(top['share'])} of the time"
    slowest_first = [row for row in time["by_part"] if row["stage"] == top["stage"]]
    if slowest_first:
        part = slowest_first[0]
        sentence += f"; {printable(part['part'])} takes {share(part['share'])}"
    return f"{sentence}."


def _calls_in_words(row: Record) -> str:
    sentence = printable(row["scorer"])
    if row["calls"] or row["cached"] or not row["skipped"]:
        sentence += f" made {plural(row['calls'], 'call')} and saved {row['saved']:,}"
    else:  # A local model counts no calls.
        sentence += f" skipped {plural(row['skipped'], 'writing')}"
    if row["waited"]:
        sentence += f"; it waited {duration(row['waited'])} to try again"
    return f"{sentence}."


def timings_text(time: Record, form: str, by: str | None = None) -> str:
    """All that `erisk timings` prints. `by` names one table, which is all that CSV can hold."""
    if form == "json":
        return as_json(time)
    if by or form == "csv":
        return render([VIEWS[by or "stage"](time)], form)
    blocks = ["\n".join(headline(time))] if form == "table" else []
    tables = overview(time)
    if was_rebuilt(time["history"]):
        tables.append(by_history(time))
    blocks.append(render(tables, form))
    if time["statement"]:
        blocks.append(paragraph(f"For a paper: {time['statement']}", form))
    return "\n\n".join(blocks).strip()


def overview(time: Record) -> list[Table]:
    """Every table that has something to say, short enough to read."""
    launches = time["by_launch"] if len(time["by_launch"]) > 1 else []
    title = "Launches" if len(launches) <= _LISTED else f"The last {_LISTED} launches"
    tables = [
        by_stage(time),
        by_run(time),
        by_feature(time),
        by_scorer(time),
        _rounds("The slowest rounds", time["slowest_rounds"]),
        by_cause(time),
        by_incident(time),
        _launches(title, launches[-_LISTED:]),
    ]
    if len(by_hardware(time).rows) > 1:
        tables.append(by_hardware(time))
    return [table for table in tables if table.rows and time["wall"]]


def by_stage(time: Record) -> Table:
    spread = {"median": "Median", "p95": "95th pct", "max": "Maximum"}
    columns = [Column("stage", "Stage"), _TOTAL, _SHARE]
    columns += [Column(key, heading, duration) for key, heading in spread.items()]
    footer = [{"stage": "wall time", "seconds": time["wall"], **time["a_round"]}]
    if time["wall"] and abs(time["unaccounted"]) > 0.005 * time["wall"]:
        lost = {"seconds": time["unaccounted"], "share": time["unaccounted"] / time["wall"]}
        footer.insert(0, {"stage": "unaccounted", **lost})
    note = "The median, 95th percentile and maximum are of one round."
    return Table("By stage", columns, time["by_stage"], footer, note)


def by_run(time: Record) -> Table:
    columns = [
        *RUN_COLUMNS,
        Column("own", "Own work", duration),
        Column("shared", "Shared work", duration),
        Column("sending", "Sending", duration),
        _TOTAL,
    ]
    rest = sum(time["stages"].values()) - sum(row["seconds"] for row in time["by_run"])
    footer = [{"name": "common to all", "seconds": rest}]
    note = "Shared work is split evenly between the runs that use it."
    return Table("By run", columns, time["by_run"], footer, note)


def by_feature(time: Record) -> Table:
    columns = [Column("part", "Name"), Column("stage", "Stage"), Column("runs", "Runs")]
    rows = [row | {"runs": " ".join(map(str, row["runs"]))} for row in time["by_part"]]
    note = 'The row called "run N" is that run\'s policy.'
    return Table("By feature, scorer and policy", [*columns, _TOTAL, _SHARE], rows, note=note)


def by_scorer(time: Record) -> Table:
    columns = [
        Column("scorer", "Scorer"),
        Column("calls", "Calls", count),
        Column("prompt_tokens", "Tokens in", count),
        Column("reply_tokens", "Tokens out", count),
        Column("saved", "Calls saved", count),
        Column("cached", "Cached", count),
        Column("skipped", "Skipped", count),
        Column("retries", "Retries", count),
        Column("waited", "Waited", duration),
    ]
    if any(row["other"] for row in time["by_scorer"]):
        columns.append(Column("other", "Also counted"))
    rows = [
        row | {"other": ", ".join(f"{what}: {number:,}" for what, number in row["other"].items())}
        for row in time["by_scorer"]
    ]
    note = (
        "A call is saved when its reply was kept from before, or when its subject is skipped. "
        "Local models count no calls."
    )
    return Table("Calls to models", columns, rows, note=note)


def by_round(time: Record) -> Table:
    return _rounds("By round", time["by_round"])


def by_cause(time: Record) -> Table:
    columns = [
        Column("cause", "Cause"),
        Column("gets", "GETs", count),
        Column("posts", "POSTs", count),
        Column("failing", "Failing", duration),
        Column("paused", "Paused", duration),
        _TOTAL,
    ]
    return Table("Failed requests", columns, time["by_cause"])


def by_incident(time: Record) -> Table:
    columns = [
        Column("time", "Time (UTC)", clock),
        Column("round", "Round", str),
        Column("run", "Run", str),
        Column("kind", "Kind"),
        Column("detail", "What happened"),
    ]
    return Table("Incidents", columns, time["incidents"])


def by_launch(time: Record) -> Table:
    return _launches("Launches", time["by_launch"])


def by_hardware(time: Record) -> Table:
    """A row for each launch whose hardware or versions are not those of the one before."""
    rows, before = [], None
    for launch in time["by_launch"]:
        setup = (launch["hardware"], launch["versions"])
        if launch["hardware"] and setup != before:
            versions = ", ".join(" ".join(pair) for pair in launch["versions"].items())
            rows.append({"launch": launch["launch"], **launch["hardware"], "versions": versions})
            before = setup
    columns = [
        Column("launch", "From launch"),
        Column("processor", "Processor"),
        Column("cores", "Cores", count),
        Column("memory", "Memory", size),
        Column("gpu", "GPU"),
        Column("versions", "Versions"),
    ]
    return Table("Hardware and software", columns, rows)


def by_history(time: Record) -> Table:
    return history_table(time["history"])


VIEWS = {
    "stage": by_stage,
    "run": by_run,
    "feature": by_feature,
    "scorer": by_scorer,
    "round": by_round,
    "cause": by_cause,
    "incident": by_incident,
    "launch": by_launch,
    "hardware": by_hardware,
    "history": by_history,
}


def _rounds(title: str, rows: list[Record]) -> Table:
    stages = [Column(stage, stage.capitalize(), duration) for stage in ROUND_STAGES]
    return Table(title, _ROUND + stages, rows)


def _launches(title: str, rows: list[Record]) -> Table:
    columns = [
        Column("launch", "Launch"),
        Column("started", "Started (UTC)", clock),
        Column("downtime_before", "Down before", duration),
        Column("seconds", "Ran for", duration),
        Column("first_round", "From round", str),
        Column("last_round", "To", str),
        Column("state", "State"),
        Column("reason", "Reason"),
        Column("peak_memory", "Peak memory", size),
    ]
    return Table(title, columns, rows)
