"""How a campaign is doing now, and which scorer and policy each run has had."""

import json
import sys
import time
from collections.abc import Iterator, Sequence
from pathlib import Path

from erisk_client.evaluation.unusable import subjects_by_cause, unusable_replies
from erisk_client.report.tables import (
    RUN_COLUMNS,
    Column,
    Record,
    Table,
    as_text,
    count,
    duration,
    plural,
    share,
)
from erisk_client.store.disk import damaged_file
from erisk_client.store.lock import is_running
from erisk_client.store.schema import IN_DOUBT, NEW, LaunchDetails
from erisk_client.store.snapshot import (
    RunPeriod,
    Snapshot,
    incident_line,
    incident_summary,
    snapshot,
)
from erisk_client.terminal import printable

PACE_ROUNDS = 20
_INCIDENTS_ON_SCREEN = 5
_ALERT_COLUMNS = [Column("alerts", "Alerts", count), Column("share", "Share", share)]


def read_status(db: Path) -> Record:
    # Asked before and after the snapshot: a launch that ends meanwhile must not look killed.
    was_running = is_running(db)
    with snapshot(db) as campaign:
        return status_of(campaign, was_running)


def status_of(campaign: Snapshot, was_running: bool) -> Record:
    """What `erisk status --json` prints."""
    launch = campaign.launches[-1] if campaign.launches else None
    running = is_running(campaign.path)
    state, reason = (launch.state, launch.reason) if launch else ("stopped", "it never started")
    live = state in ("running", "waiting")
    if live and not (was_running or running):
        state, reason = "stopped", "its process was killed; run the same command to resume"
    elif not live and state != "finished" and was_running and running:
        state, reason, launch = "running", "starting up", None

    last = campaign.rounds[-1] if campaign.rounds else None
    deliveries = campaign.deliveries()
    alerts = [0] * len(campaign.runs)
    if last:
        answers = campaign.answers(rounds=range(last.number, last.number + 1))
        alerts = [int(answer.decisions.sum()) for _, _, answer in answers]
        if len(alerts) < len(campaign.runs):
            raise damaged_file(campaign.path)
    now = time.time()
    details = campaign.details.get(launch.id) if launch else None
    progress = details.progress if details and state in ("running", "waiting") else ""
    due = launch.due if launch and state == "waiting" else None
    if state == "running" and details and details.retry:
        state, reason, due = "waiting", details.retry, details.retry_due
    return {
        "state": state,
        "reason": reason,
        "progress": progress,
        "retry_in": max(due - now, 0) if due else None,
        "quiet_for": max(now - launch.seen, 0) if launch else None,
        "overdue_by": max(now - max(launch.seen, launch.due or 0), 0) if launch else None,
        "no_progress_for": max(now - _last_progress(campaign, details), 0) if details else None,
        "source": campaign.source,
        "protocol": campaign.protocol,
        "round": last.number if last else None,
        "rounds": len(campaign.rounds),
        "writings": sum(each.active for each in campaign.rounds),
        "subjects": len(campaign.subjects),
        "active": last.active if last else 0,
        "unsent": deliveries.get(NEW, 0),
        "in_doubt": deliveries.get(IN_DOUBT, 0),
        "incidents": [incident._asdict() for incident in campaign.incidents()],
        "unusable_replies": [each._asdict() for each in unusable_replies(campaign)],
        **_pace(campaign),
        "launches": len(campaign.launches),
        "runs": [
            {"run": run.number, "name": run.name, "scorer": run.scorer, "policy": run.policy}
            | {"alerts": alerts[run.number], "earlier": _earlier(campaign, run.number)}
            for run in campaign.runs
        ],
    }


def _last_progress(campaign: Snapshot, details: LaunchDetails) -> float:
    """Waiting for the lab is no fault of ours, so a request and the pause after it count too."""
    stored = len(campaign.rounds)
    attempts = campaign.attempts(range(stored - 1, stored + 1) if stored else None)
    ends = [each.started + each.seconds + each.pause for each in attempts]
    return float(max([details.progressed, *ends]))


def _earlier(campaign: Snapshot, run: int) -> list[Record]:
    """The scorers and policies that the run had before a rebuild."""
    return [
        {
            "first_round": period.first_round,
            "last_round": period.last_round,
            "scorer": period.run.scorer,
            "policy": period.run.policy,
        }
        for period in campaign.history(run)[:-1]
    ]


def _pace(campaign: Snapshot) -> Record:
    """Over the latest rounds of one launch, so that downtime does not count."""
    recent = campaign.rounds[-PACE_ROUNDS - 1 :]
    if recent:
        starts = [x.started for x in campaign.launches if x.started <= recent[-1].committed]
        recent = [each for each in recent if each.committed >= max(starts, default=0)]
    seconds = recent[-1].committed - recent[0].committed if recent else 0
    if seconds <= 0:
        return {"seconds_per_round": None, "writings_per_second": None}
    return {
        "seconds_per_round": seconds / (len(recent) - 1),
        "writings_per_second": sum(each.active for each in recent[1:]) / seconds,
    }


def trouble(status: Record, max_quiet: float) -> str | None:
    """Why a health probe should fail, if it should. Waiting for the lab is healthy."""
    if status["state"] == "finished":
        return None
    if status["state"] not in ("running", "waiting"):
        return state_line(status)
    if (status["overdue_by"] or 0) > max_quiet:
        return f"{status['state']}, but has recorded nothing for {duration(status['quiet_for'])}"
    if (status["no_progress_for"] or 0) > max_quiet:
        return (
            f"{state_line(status)}, but with no progress for {duration(status['no_progress_for'])}"
        )
    return None


def state_line(status: Record) -> str:
    line: str = "waiting to retry" if status["state"] == "waiting" else status["state"]
    if status["retry_in"]:
        line += f" in {duration(status['retry_in'])}"
    remarks = "; ".join(filter(None, [status["progress"], status["reason"]]))
    return printable(f"{line}: {remarks}") if remarks else line


def facts(status: Record) -> dict[str, str]:
    shown = {
        "State": state_line(status),
        "Source": printable(f"{status['source']} ({status['protocol']})"),
        "Round": "none yet",
    }
    if status["rounds"]:
        totals = f"{plural(status['rounds'], 'round')}, {plural(status['writings'], 'writing')}"
        shown["Round"] = f"{status['round']} ({totals})"
        shown["Subjects"] = f"{status['active']:,} active of {status['subjects']:,}"
        shown["Answers"] = f"{status['in_doubt']:,} in doubt, {status['unsent']:,} not sent yet"
    if status["incidents"]:
        shown["Delivery"] = incident_summary(each["kind"] for each in status["incidents"])
    if status["unusable_replies"]:
        shown["Replies"] = "; ".join(
            printable(f"{each['scorer']}: {each['unusable']:,} of {each['replies']:,} unusable")
            for each in status["unusable_replies"]
        )
    if status["seconds_per_round"]:
        shown["Pace"] = f"{duration(status['seconds_per_round'])} a round, "
        shown["Pace"] += f"{status['writings_per_second']:,.1f} writings a second"
    return shown


def status_text(status: Record, most_incidents: int | None = None) -> str:
    shown = facts(status)
    if status["quiet_for"] is not None:
        shown["Updated"] = f"{duration(status['quiet_for'])} ago"
    lines = [f"{label:<9} {fact}" for label, fact in shown.items()]
    runs = [run | {"share": run["alerts"] / max(status["subjects"], 1)} for run in status["runs"]]
    table = Table("", RUN_COLUMNS + _ALERT_COLUMNS, runs)
    sections = [lines, [as_text(table)], _history_lines(status), _unusable_lines(status)]
    sections.append(_incident_lines(status, most_incidents))
    return "\n\n".join("\n".join(section) for section in sections if section)


def _history_lines(status: Record) -> list[str]:
    lines = []
    for run in status["runs"]:
        for period in run["earlier"]:
            rounds = f"rounds {period['first_round']} to {period['last_round']}"
            lines.append(f"Run {run['run']}, {rounds}: {period['scorer']}, {period['policy']}")
        if run["earlier"]:
            rounds = f"from round {run['earlier'][-1]['last_round'] + 1}"
            lines.append(f"Run {run['run']}, {rounds}: {run['scorer']}, {run['policy']}")
    return list(map(printable, lines))


def _unusable_lines(status: Record) -> list[str]:
    return [
        printable(f"{each['scorer']}: {phrase}")
        for each in status["unusable_replies"]
        for phrase in subjects_by_cause(each["subjects"])
    ]


def _incident_lines(status: Record, most: int | None) -> list[str]:
    incidents = status["incidents"][-most:] if most else status["incidents"]
    return [
        printable(incident_line(each["kind"], each["round"], each["run"], each["detail"]))
        for each in incidents
    ]


def status_line(status: Record) -> str:
    """For a log: it changes only when the campaign does."""
    state = state_line(status | {"retry_in": None})
    if not status["rounds"]:
        return f"{state}; no round yet"
    alerts = " ".join(str(run["alerts"]) for run in status["runs"])
    line = f"{state}; round {status['round']}, {status['active']} active, alerts {alerts}, "
    pace = (
        f", {duration(status['seconds_per_round'])} a round" if status["seconds_per_round"] else ""
    )
    return f"{line}{status['in_doubt']} in doubt{pace}"


def watch(db: Path, interval: float, as_json: bool) -> None:
    """Redraws a terminal in place; anything else gets a line for each change."""
    if sys.stdout.isatty() and not as_json:
        from rich.live import Live
        from rich.text import Text

        with Live(auto_refresh=False) as live:
            for status in _follow(db, interval):
                live.update(Text(status_text(status, _INCIDENTS_ON_SCREEN)), refresh=True)
        return
    shown = None
    for status in _follow(db, interval):
        if (line := status_line(status)) != shown:
            print(json.dumps(status) if as_json else line, flush=True)
            shown = line


def _follow(db: Path, interval: float) -> Iterator[Record]:
    # A stopped campaign is followed too, since a supervisor or a person may resume it.
    while True:
        status = read_status(db)
        yield status
        if status["state"] == "finished":
            return
        time.sleep(interval)


def covers(period: RunPeriod, number: int | None) -> bool:
    """Whether the round is in the period. Time outside any round counts for the current one."""
    if period.last_round is None:
        return number is None or period.first_round <= number
    return number is not None and period.first_round <= number <= period.last_round


def periods(campaign: Snapshot, run: int) -> list[Record]:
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


def was_rebuilt(rows: Sequence[Record]) -> bool:
    return any(row["last_round"] is not None for row in rows)


def history_table(rows: Sequence[Record]) -> Table:
    rest = [Column("scorer", "Scorer"), Column("policy", "Policy"), *_ALERT_COLUMNS]
    if not was_rebuilt(rows):
        return Table("Runs", RUN_COLUMNS + rest, rows)
    period = [
        Column("first_round", "From round", str),
        Column("last_round", "To", str),
        Column("folder", "Models"),
    ]
    named = [row | {"folder": Path(row["models"]).name} for row in rows]
    note = "A rebuild starts a new row. Each row counts the alerts first raised in its rounds."
    return Table("Runs", RUN_COLUMNS + period + rest, named, note=note)
