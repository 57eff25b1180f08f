"""How a campaign is doing now, and which scorer and policy each run has had."""

import json
import sys
import time
from collections.abc import Iterator, Sequence
from pathlib import Path

from erisk_client.evaluation.unusable import unusable_in_words, unusable_replies
from erisk_client.report.tables import Record, Table, as_text, duration, lines, plural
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


def read_status(db: Path) -> Record:
    """What `erisk status --json` prints."""
    # Asked before and after the snapshot: a launch that ends meanwhile must not look killed.
    was_running = is_running(db)
    with snapshot(db) as campaign:
        return status_of(campaign, was_running)


def status_of(campaign: Snapshot, was_running: bool) -> Record:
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
        "unusable_replies": unusable_replies(campaign),
        **_pace(campaign),
        "launches": len(campaign.launches),
        "runs": [_run(campaign, run.number, alerts[run.number]) for run in campaign.runs],
    }


def _run(campaign: Snapshot, number: int, alerts: int) -> Record:
    run = campaign.runs[number]
    row = {"run": number, "name": run.name, "scorer": run.scorer, "policy": run.policy}
    earlier = [_period(period) for period in campaign.history(number)[:-1]]
    return row | {"alerts": alerts, "earlier": earlier}


def _period(period: RunPeriod) -> Record:
    rounds = {"first_round": period.first_round, "last_round": period.last_round}
    return {**rounds, "scorer": period.run.scorer, "policy": period.run.policy}


def _last_progress(campaign: Snapshot, details: LaunchDetails) -> float:
    """Waiting for the lab is no fault of ours, so a request and the pause after it count too."""
    stored = len(campaign.rounds)
    attempts = campaign.attempts(range(stored - 1, stored + 1) if stored else None)
    ends = [each.started + each.seconds + each.pause for each in attempts]
    return float(max([details.progressed, *ends]))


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
        idle = duration(status["no_progress_for"])
        return f"{state_line(status)}, but with no progress for {idle}"
    return None


def state_line(status: Record) -> str:
    line: str = "waiting to retry" if status["state"] == "waiting" else status["state"]
    if status["retry_in"]:
        line += f" in {duration(status['retry_in'])}"
    remarks = "; ".join(filter(None, [status["progress"], status["reason"]]))
    return printable(f"{line}: {remarks}") if remarks else line


def facts(status: Record) -> dict[str, str]:
    shown = {"State": state_line(status), "Source": f"{status['source']} ({status['protocol']})"}
    if status["incidents"]:
        shown["Delivery"] = incident_summary(each["kind"] for each in status["incidents"])
    if not status["rounds"]:
        return shown | {"Round": "none yet"}
    totals = f"{plural(status['rounds'], 'round')}, {plural(status['writings'], 'writing')}"
    shown["Round"] = f"{status['round']} ({totals})"
    shown["Subjects"] = f"{status['active']:,} active of {status['subjects']:,}"
    shown["Answers"] = f"{status['in_doubt']:,} in doubt, {status['unsent']:,} not sent yet"
    if status["seconds_per_round"]:
        shown["Pace"] = f"{duration(status['seconds_per_round'])} a round, "
        shown["Pace"] += f"{status['writings_per_second']:,.1f} writings a second"
    return shown


def status_text(status: Record, most_incidents: int = sys.maxsize) -> str:
    shown = facts(status)
    if status["quiet_for"] is not None:
        shown["Updated"] = f"{duration(status['quiet_for'])} ago"
    runs = [run | {"share": run["alerts"] / max(status["subjects"], 1)} for run in status["runs"]]
    blocks = [lines(f"{label:<9} {fact}" for label, fact in shown.items())]
    blocks.append(as_text(Table("", ["run", "name", "alerts", "share"], runs)))
    if earlier := [{"run": run["run"], **period} for run in runs for period in run["earlier"]]:
        blocks.append(as_text(Table("Before a rebuild", list(earlier[0]), earlier)))
    blocks += [lines(unusable_in_words(each)) for each in status["unusable_replies"]]
    if latest := status["incidents"][-most_incidents:]:
        told = [incident_line(i["kind"], i["round"], i["run"], i["detail"]) for i in latest]
        blocks.append(lines(told))
    return "\n\n".join(blocks)


def status_line(status: Record) -> str:
    """For a log: it changes only when the campaign does."""
    line = state_line(status | {"retry_in": None})
    if not status["rounds"]:
        return f"{line}; no round yet"
    alerts = " ".join(str(run["alerts"]) for run in status["runs"])
    line += f"; round {status['round']}, {status['active']} active, alerts {alerts}"
    line += f", {status['in_doubt']} in doubt"
    if status["seconds_per_round"]:
        line += f", {duration(status['seconds_per_round'])} a round"
    return line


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


def periods(campaign: Snapshot) -> list[Record]:
    """Each run's periods, oldest first, with the alerts first raised in each."""
    rows = []
    for run, delays in enumerate(campaign.delays.tolist()):
        for period in campaign.history(run):
            alerts = sum(covers(period, delay - 1) for delay in delays if delay)
            row = {"run": run, "name": period.run.name, **_period(period)}
            row |= {"models": str(period.models), "fingerprint": period.fingerprint}
            rows.append(row | {"alerts": alerts, "share": alerts / max(len(delays), 1)})
    return rows


def was_rebuilt(rows: Sequence[Record]) -> bool:
    return any(row["last_round"] is not None for row in rows)


def history_table(rows: Sequence[Record]) -> Table:
    rest = ["scorer", "policy", "alerts", "share"]
    if not was_rebuilt(rows):
        return Table("Runs", ["run", "name", *rest], rows)
    columns = ["run", "name", "first_round", "last_round", "folder", *rest]
    named = [row | {"folder": Path(row["models"]).name} for row in rows]
    note = "A rebuild starts a new row. Each row counts the alerts first raised in its rounds."
    return Table("Runs", columns, named, note=note)
