"""Where a campaign's time went.

The stored timings are slices of wall-clock time that never overlap, so they can simply be added.
"""

from bisect import bisect
from collections import defaultdict
from collections.abc import Collection, Sequence
from typing import Any

import msgspec
import numpy as np
from sqlalchemy import Row

from erisk_client.errors import InputError
from erisk_client.report.status import covers, periods
from erisk_client.report.tables import STAGES, Record, duration, plural, size
from erisk_client.store.snapshot import Snapshot

SLOWEST = 5

Slices = Sequence[Row[*tuple[Any, ...]]]


def account(campaign: Snapshot, rounds: range | None = None) -> Record:
    """What `erisk timings --json` prints, for the whole campaign or for some of its rounds."""
    slices, attempts = campaign.timings(rounds), campaign.attempts(rounds)
    stages = dict.fromkeys(STAGES, 0.0)
    for _, _, stage, _, seconds in slices:
        stages[stage] += seconds
    # The launches' clocks are kept apart from the slices, so each is a check on the other.
    clocked = sum(launch.seen - launch.started for launch in campaign.launches)
    wall = clocked if rounds is None else sum(stages.values())

    by_round, by_part = _by_round(campaign, slices, rounds), _by_part(campaign, slices, wall)
    launches = _by_launch(campaign, within=rounds)
    downtime = sum(launch["downtime_before"] for launch in launches)
    incidents = [each._asdict() for each in campaign.incidents()]
    if rounds is not None:
        incidents = [
            row for row in incidents if row["round"] is not None and row["round"] in rounds
        ]
    # Loyola et al. (2021) divide by the writings of each subject, which is the rounds.
    answers = len(by_round) * len(campaign.runs)
    time = {
        "stages": stages,
        "wall": wall,
        "unaccounted": wall - sum(stages.values()),
        "downtime": downtime,
        "rounds": len(by_round),
        "writings": sum(row["writings"] for row in by_round),
        "runs": len(campaign.runs),
        "requests": len(attempts),
        "failed_requests": sum(attempt.outcome != "ok" for attempt in attempts),
        "seconds_per_writing_and_run": wall / answers if answers else None,
        "seconds_per_writing_and_run_with_downtime": (wall + downtime) / answers
        if answers
        else None,
        "by_stage": _by_stage(stages, by_round, wall),
        "a_round": _spread([row["seconds"] for row in by_round]),
        "by_part": by_part,
        "by_scorer": _by_scorer(campaign.usage(rounds), by_part),
        "by_run": _by_run(campaign, by_part, attempts),
        "by_cause": _by_cause(attempts),
        "by_launch": launches,
        "history": periods(campaign),
        "incidents": incidents,
        "slowest_rounds": _slowest_first(by_round)[:SLOWEST],
        "by_round": by_round,
    }
    return time | {"statement": _statement(time) if by_round else None}


def _slowest_first(rows: list[Record]) -> list[Record]:
    return sorted(rows, key=lambda row: -row["seconds"])


def _by_round(campaign: Snapshot, slices: Slices, rounds: range | None) -> list[Record]:
    no_time = dict.fromkeys(("seconds", *STAGES), 0.0)
    rows = {
        each.number: {"round": each.number, "writings": each.active, **no_time}
        for each in campaign.rounds
        if rounds is None or each.number in rounds
    }
    if campaign.rounds and not rows:
        last = campaign.rounds[-1].number
        raise InputError(f"{campaign.path} has none of those rounds; it has 0 to {last}")
    for _, number, stage, _, seconds in slices:
        if number in rows:
            rows[number][stage] += seconds
            rows[number]["seconds"] += seconds
    return list(rows.values())


def _spread(seconds: list[float]) -> Record:
    if not seconds:
        return {"median": None, "p95": None, "max": None}
    median, p95, most = np.percentile(seconds, [50, 95, 100]).tolist()
    return {"median": median, "p95": p95, "max": most}


def _total(seconds: float, wall: float) -> Record:
    return {"seconds": seconds, "share": seconds / wall if wall else 0.0}


def _by_stage(stages: dict[str, float], rounds: list[Record], wall: float) -> list[Record]:
    rows = []
    for stage, seconds in stages.items():
        in_rounds = [row[stage] for row in rounds if stage != "startup"]
        rows.append({"stage": stage, **_total(seconds, wall), **_spread(in_rounds)})
    return rows


def _by_part(campaign: Snapshot, slices: Slices, wall: float) -> list[Record]:
    """Each feature, scorer and policy, with the runs that used it. A rebuild can change those."""
    users = defaultdict(list)
    for run in campaign.runs:
        for period in campaign.history(run.number):
            for part in (*period.run.parts, f"run {run.number}"):
                users[part].append(period)
    totals: defaultdict[tuple[str, str, tuple[int, ...]], float] = defaultdict(float)
    for _, number, stage, part, seconds in slices:
        if part:
            runs = tuple(period.run.number for period in users[part] if covers(period, number))
            totals[part, stage, runs] += seconds
    rows = [
        {"part": part, "stage": stage, "runs": list(runs), **_total(seconds, wall)}
        for (part, stage, runs), seconds in totals.items()
    ]
    return _slowest_first(rows)


def _by_scorer(usage: dict[str, dict[str, int]], parts: list[Record]) -> list[Record]:
    """The scorers that counted something, such as calls to a model, or waited to try again."""
    waits: defaultdict[str, float] = defaultdict(float)
    for part in parts:
        if part["stage"] == "timeouts":
            waits[part["part"]] += part["seconds"]
    rows = []
    for scorer in sorted({*usage, *waits}):
        counts = dict(usage.get(scorer, {}))
        row: Record = {"scorer": scorer}
        for name in ("calls", "prompt tokens", "reply tokens", "cached", "skipped", "retries"):
            row[name.replace(" ", "_")] = counts.pop(name, 0)
        row["saved"] = row["cached"] + row["skipped"]
        rows.append(row | {"waited": waits[scorer], "other": counts})
    return rows


def _by_run(campaign: Snapshot, parts: list[Record], attempts: Sequence[Row[Any]]) -> list[Record]:
    """Work that several runs share is split evenly between them, so that it is counted once."""
    rows: list[Record] = [
        {"run": run.number, "name": run.name, "own": 0.0, "shared": 0.0, "sending": 0.0}
        for run in campaign.runs
    ]
    for part in parts:
        users = len(part["runs"])
        for run in part["runs"]:
            rows[run]["own" if users == 1 else "shared"] += part["seconds"] / users
    for attempt in attempts:
        if attempt.run in range(len(rows)):  # A GET has no run, and a rebuild can drop one.
            rows[attempt.run]["sending"] += attempt.seconds + attempt.pause
    return [row | {"seconds": row["own"] + row["shared"] + row["sending"]} for row in rows]


def _by_cause(attempts: Sequence[Row[Any]]) -> list[Record]:
    causes = defaultdict(list)
    for attempt in attempts:
        if attempt.outcome != "ok":
            causes[attempt.outcome].append(attempt)
    rows = [
        {
            "cause": cause,
            "gets": sum(each.run is None for each in failures),
            "posts": sum(each.run is not None for each in failures),
            "failing": sum(each.seconds for each in failures),
            "paused": sum(each.pause for each in failures),
            "seconds": sum(each.seconds + each.pause for each in failures),
            "rounds": sorted({each.round for each in failures if each.round is not None}),
        }
        for cause, failures in causes.items()
    ]
    return _slowest_first(rows)


def _by_launch(campaign: Snapshot, within: Collection[int] | None) -> list[Record]:
    """The launches; with `within`, only those that committed one of these rounds."""
    launches = campaign.launches
    starts = [launch.started for launch in launches]
    committed = defaultdict(list)
    for each in campaign.rounds:
        latest_started = bisect(starts, each.committed) - 1
        committed[latest_started].append(each.number)

    rows: list[Record] = []
    finished = False
    for at, launch in enumerate(launches):
        numbers, details = committed[at], campaign.details.get(launch.id)
        if within is None or any(number in within for number in numbers):
            # Time after the end is no downtime, though the command may be run again.
            down = launch.started - launches[at - 1].seen if rows and not finished else 0.0
            killed = launch is not launches[-1] and launch.state in ("running", "waiting")
            row = {
                "launch": launch.id,
                "started": launch.started,
                "seconds": launch.seen - launch.started,
                "downtime_before": max(down, 0.0),
                "first_round": min(numbers, default=None),
                "last_round": max(numbers, default=None),
                "state": "killed" if killed else launch.state,
                "reason": "" if killed else launch.reason,
                "hardware": msgspec.structs.asdict(details.hardware) if details else None,
                "peak_memory": details.peak_memory if details else None,
                "versions": details.versions if details else None,
            }
            rows.append(row)
        if launch.state == "finished":
            finished = True
    return rows


def _statement(time: Record) -> str:
    """What a paper says of hardware, software and time. Launches with no round are left out."""
    text = (
        f"Processing {plural(time['writings'], 'writing')} in {plural(time['rounds'], 'round')} "
        f"for {plural(time['runs'], 'run')} took {duration(time['wall'])}, or "
        f"{duration(time['wall'] / time['rounds'])} a round"
    )
    if waiting := time["stages"]["network"] + time["stages"]["timeouts"]:
        text += f", of which {waiting / time['wall']:.0%} went on requests and retries"
    if time["downtime"]:
        text += f"; the client was stopped for another {duration(time['downtime'])}"

    worked = [launch for launch in time["by_launch"] if launch["first_round"] is not None]
    recorded = [launch for launch in worked if launch["hardware"]]
    if recorded:
        machines = dict.fromkeys(_machine(launch["hardware"]) for launch in recorded)
        peak = max(launch["peak_memory"] for launch in recorded)
        text += f". The client ran on {'; and on '.join(machines)}"
        text += f". It used at most {size(peak)} of memory"
        text += f". The installed software was {_software(recorded)}"
    if len(recorded) < len(worked):
        unknown = f"{len(worked) - len(recorded):,} of {plural(len(worked), 'launch')}"
        text += f". The hardware and software of {unknown} with rounds were not recorded"
    for row in time["by_scorer"]:
        if row["calls"]:
            text += f". The scorer {row['scorer']} made {plural(row['calls'], 'call')} to its model"
            if row["prompt_tokens"] or row["reply_tokens"]:
                text += f", with {row['prompt_tokens']:,} tokens in and {row['reply_tokens']:,} out"
    return f"{text}."


def _machine(hardware: Record) -> str:
    cores, memory = plural(hardware["cores"], "core"), size(hardware["memory"])
    gpu = f"a GPU ({hardware['gpu']})" if hardware["gpu"] else "no GPU"
    return f"{cores} ({hardware['processor']}) with {memory} of memory, using {gpu}"


def _software(launches: Sequence[Record]) -> str:
    versions: defaultdict[str, list[str]] = defaultdict(list)
    for launch in launches:
        for library, version in launch["versions"].items():
            if version not in versions[library]:
                versions[library].append(version)
    return ", ".join(f"{library} {' then '.join(used)}" for library, used in versions.items())
