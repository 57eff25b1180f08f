"""Where a campaign's time went.

The stored timings are slices of wall-clock time that never overlap, so they can simply be added.
"""

from bisect import bisect
from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from typing import Any, NamedTuple

import msgspec
import numpy as np
from sqlalchemy import Row

from erisk_client.errors import InputError
from erisk_client.report.status import covers, periods
from erisk_client.report.tables import Record, duration, plural, size
from erisk_client.store.schema import LaunchDetails
from erisk_client.store.snapshot import Snapshot, StoredRun

STAGES = ("startup", "preprocess", "features", "predict", "store", "network", "timeouts", "other")
ROUND_STAGES = STAGES[1:]
SLOWEST = 5


class Work(NamedTuple):
    """A feature, scorer or policy at one stage, and the runs that used it."""

    stage: str
    part: str
    runs: tuple[int, ...]


class _Users:
    """Which runs used a feature, scorer or policy in a round. A rebuild can change that."""

    def __init__(self, campaign: Snapshot) -> None:
        self._periods = defaultdict(list)
        for run in campaign.runs:
            for period in campaign.history(run.number):
                for part in (*period.run.parts, f"run {run.number}"):
                    self._periods[part].append(period)

    def of(self, part: str, number: int | None) -> tuple[int, ...]:
        return tuple(each.run.number for each in self._periods[part] if covers(each, number))


def account(campaign: Snapshot, rounds: range | None = None) -> Record:
    """What `erisk timings --json` prints, for the whole campaign or for some of its rounds."""
    by_round = _empty_rounds(campaign, rounds)
    stages = dict.fromkeys(STAGES, 0.0)
    parts: defaultdict[Work, float] = defaultdict(float)
    users = _Users(campaign)
    for _, number, stage, part, seconds in campaign.timings(rounds):
        stages[stage] += seconds
        if number in by_round:
            by_round[number][stage] += seconds
            by_round[number]["seconds"] += seconds
        if part:
            parts[Work(stage, part, users.of(part, number))] += seconds

    if rounds is None:
        # The launches' clocks are kept apart from the slices, so each is a check on the other.
        wall = sum(launch.seen - launch.started for launch in campaign.launches)
        launches = _launches(campaign, within=None)
    else:
        wall = sum(stages.values())
        launches = _launches(campaign, within=by_round)
    downtime = sum(launch["downtime_before"] for launch in launches)
    attempts = campaign.attempts(rounds)
    round_rows = list(by_round.values())

    def per_writing_and_run(seconds: float) -> float | None:
        # Loyola et al. (2021) divide by the writings of each subject, which is the rounds.
        return seconds / (len(by_round) * len(campaign.runs)) if by_round else None

    time = {
        "stages": stages,
        "wall": wall,
        "unaccounted": wall - sum(stages.values()),
        "downtime": downtime,
        "rounds": len(by_round),
        "writings": sum(row["writings"] for row in round_rows),
        "runs": len(campaign.runs),
        "requests": len(attempts),
        "failed_requests": sum(attempt.outcome != "ok" for attempt in attempts),
        "seconds_per_writing_and_run": per_writing_and_run(wall),
        "seconds_per_writing_and_run_with_downtime": per_writing_and_run(wall + downtime),
        "by_stage": _by_stage(stages, round_rows, wall),
        "a_round": _spread([row["seconds"] for row in round_rows]),
        "by_part": _by_part(parts, wall),
        "by_scorer": _by_scorer(campaign.usage(rounds), parts),
        "by_run": _by_run(campaign.runs, parts, attempts),
        "by_cause": _by_cause(attempts),
        "by_launch": launches,
        "history": [period for run in campaign.runs for period in periods(campaign, run.number)],
        "incidents": [
            incident._asdict()
            for incident in campaign.incidents()
            if rounds is None or (incident.round is not None and incident.round in rounds)
        ],
        "slowest_rounds": sorted(round_rows, key=lambda row: -row["seconds"])[:SLOWEST],
        "by_round": round_rows,
    }
    return time | {"statement": _statement(time)}


def _empty_rounds(campaign: Snapshot, rounds: range | None) -> dict[int, Record]:
    no_time = dict.fromkeys(("seconds", *STAGES), 0.0)
    rows = {
        each.number: {"round": each.number, "writings": each.active, **no_time}
        for each in campaign.rounds
        if rounds is None or each.number in rounds
    }
    if campaign.rounds and not rows:
        first, last = campaign.rounds[0].number, campaign.rounds[-1].number
        raise InputError(f"{campaign.path} has none of those rounds; it has {first} to {last}")
    return rows


def _ratio(part: float, whole: float) -> float:
    return part / whole if whole else 0.0


def _spread(seconds: list[float]) -> Record:
    if not seconds:
        return {"median": None, "p95": None, "max": None}
    median, p95, most = np.percentile(seconds, [50, 95, 100]).tolist()
    return {"median": median, "p95": p95, "max": most}


def _by_stage(stages: dict[str, float], rounds: list[Record], wall: float) -> list[Record]:
    rows = []
    for stage, seconds in stages.items():
        in_rounds = [row[stage] for row in rounds] if stage in ROUND_STAGES else []
        total = {"stage": stage, "seconds": seconds, "share": _ratio(seconds, wall)}
        rows.append(total | _spread(in_rounds))
    return rows


def _by_part(parts: dict[Work, float], wall: float) -> list[Record]:
    return [
        {
            "part": work.part,
            "stage": work.stage,
            "runs": list(work.runs),
            "seconds": seconds,
            "share": _ratio(seconds, wall),
        }
        for work, seconds in sorted(parts.items(), key=lambda item: -item[1])
    ]


def _by_scorer(usage: dict[str, dict[str, int]], parts: dict[Work, float]) -> list[Record]:
    """The scorers that counted something, such as calls to a model, or waited to try again."""
    waits: defaultdict[str, float] = defaultdict(float)
    for work, seconds in parts.items():
        if work.stage == "timeouts":
            waits[work.part] += seconds
    rows = []
    for scorer in sorted({*usage, *waits}):
        counts = dict(usage.get(scorer, {}))
        row: Record = {"scorer": scorer}
        for name in ("calls", "prompt tokens", "reply tokens", "cached", "skipped", "retries"):
            row[name.replace(" ", "_")] = counts.pop(name, 0)
        row["saved"] = row["cached"] + row["skipped"]
        rows.append(row | {"waited": waits[scorer], "other": counts})
    return rows


def _by_run(
    runs: list[StoredRun], parts: dict[Work, float], attempts: Iterable[Row[Any]]
) -> list[Record]:
    """Work that several runs share is split evenly between them, so that it is counted once."""
    rows: list[Record] = [
        {"run": run.number, "name": run.name, "own": 0.0, "shared": 0.0, "sending": 0.0}
        for run in runs
    ]
    for work, seconds in parts.items():
        for run in work.runs:
            rows[run]["own" if len(work.runs) == 1 else "shared"] += seconds / len(work.runs)
    for attempt in attempts:
        if attempt.run in range(len(rows)):  # a GET has no run, and a rebuild can drop one
            rows[attempt.run]["sending"] += attempt.seconds + attempt.pause
    return [row | {"seconds": row["own"] + row["shared"] + row["sending"]} for row in rows]


def _by_cause(attempts: Sequence[Row[Any]]) -> list[Record]:
    causes = defaultdict(list)
    for attempt in attempts:
        if attempt.outcome != "ok":
            causes[attempt.outcome].append(attempt)
    rows: list[Record] = []
    for cause, failures in causes.items():
        gets = sum(failure.run is None for failure in failures)
        failing = sum(failure.seconds for failure in failures)
        paused = sum(failure.pause for failure in failures)
        rows.append(
            {
                "cause": cause,
                "gets": gets,
                "posts": len(failures) - gets,
                "failing": failing,
                "paused": paused,
                "seconds": failing + paused,
                "rounds": sorted({each.round for each in failures if each.round is not None}),
            }
        )
    return sorted(rows, key=lambda row: -row["seconds"])


def _launches(campaign: Snapshot, within: Collection[int] | None) -> list[Record]:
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
        numbers = committed[at]
        if within is None or any(number in within for number in numbers):
            # Time after the end is no downtime, though the command may be run again.
            down = launch.started - launches[at - 1].seen if rows and not finished else 0.0
            killed = launch is not launches[-1] and launch.state in ("running", "waiting")
            rows.append(
                {
                    "launch": launch.id,
                    "started": launch.started,
                    "seconds": launch.seen - launch.started,
                    "downtime_before": max(down, 0.0),
                    "first_round": min(numbers, default=None),
                    "last_round": max(numbers, default=None),
                    "state": "killed" if killed else launch.state,
                    "reason": "" if killed else launch.reason,
                    **_details(campaign.details.get(launch.id)),
                }
            )
        if launch.state == "finished":
            finished = True
    return rows


def _details(details: LaunchDetails | None) -> Record:
    if details is None:
        return {"hardware": None, "peak_memory": None, "versions": None}
    return {
        "hardware": msgspec.structs.asdict(details.hardware),
        "peak_memory": details.peak_memory,
        "versions": details.versions,
    }


def _statement(time: Record) -> str | None:
    """What a paper says of hardware, software and time. Launches with no round are left out."""
    if not time["rounds"]:
        return None
    worked = [launch for launch in time["by_launch"] if launch["first_round"] is not None]
    recorded = [launch for launch in worked if launch["hardware"]]
    sentences = [_time_taken(time)]
    if recorded:
        machines = dict.fromkeys(_machine(launch["hardware"]) for launch in recorded)
        peak = max(launch["peak_memory"] for launch in recorded)
        sentences.append(f"The client ran on {'; and on '.join(machines)}.")
        sentences.append(f"It used at most {size(peak)} of memory.")
        sentences.append(f"The installed software was {_software(recorded)}.")
    if len(recorded) < len(worked):
        unknown = f"{len(worked) - len(recorded):,} of {plural(len(worked), 'launch')}"
        sentences.append(f"The hardware and software of {unknown} with rounds were not recorded.")
    for row in time["by_scorer"]:
        if row["calls"]:
            sentences.append(_calls_made(row))
    return " ".join(sentences)


def _time_taken(time: Record) -> str:
    waiting = time["stages"]["network"] + time["stages"]["timeouts"]
    sentence = (
        f"Processing {plural(time['writings'], 'writing')} in {plural(time['rounds'], 'round')} "
        f"for {plural(time['runs'], 'run')} took {duration(time['wall'])}, or "
        f"{duration(time['wall'] / time['rounds'])} a round"
    )
    if waiting:
        sentence += f", of which {waiting / time['wall']:.0%} went on requests and retries"
    if time["downtime"]:
        sentence += f"; the client was stopped for another {duration(time['downtime'])}"
    return f"{sentence}."


def _machine(hardware: Record) -> str:
    gpu = f"a GPU ({hardware['gpu']})" if hardware["gpu"] else "no GPU"
    return (
        f"{plural(hardware['cores'], 'core')} ({hardware['processor']}) with "
        f"{size(hardware['memory'])} of memory, using {gpu}"
    )


def _software(launches: Sequence[Record]) -> str:
    versions: defaultdict[str, list[str]] = defaultdict(list)
    for launch in launches:
        for library, version in launch["versions"].items():
            if version not in versions[library]:
                versions[library].append(version)
    return ", ".join(f"{library} {' then '.join(used)}" for library, used in versions.items())


def _calls_made(row: Record) -> str:
    sentence = f"The scorer {row['scorer']} made {plural(row['calls'], 'call')} to its model"
    if row["prompt_tokens"] or row["reply_tokens"]:
        sentence += f", with {row['prompt_tokens']:,} tokens in and {row['reply_tokens']:,} out"
    return f"{sentence}."
