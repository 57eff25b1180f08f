"""The statement of hardware, software and time that a paper needs."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from erisk_client.report.tables import duration, plural, size

Record = dict[str, Any]


def statement(time: Record) -> str | None:
    """From what `timings.account` gives. Only launches that answered a round name hardware."""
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
