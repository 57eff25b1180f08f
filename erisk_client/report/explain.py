"""When and why a run alerted on a subject."""

import difflib
import math
from collections import defaultdict
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from erisk_client.data.text import Passage, passages_of, text_of
from erisk_client.data.writing import Writing
from erisk_client.errors import EriskError, InputError
from erisk_client.evaluation.unusable import stored_memories
from erisk_client.formats.threads import merged
from erisk_client.lineup.models import Models
from erisk_client.model.scorer import LOWEST_SCORE, Explanation
from erisk_client.report.status import covers, periods
from erisk_client.report.tables import Record
from erisk_client.store.snapshot import RunPeriod, Snapshot
from erisk_client.terminal import progress


class Moment(NamedTuple):
    round: int
    score: float
    threshold: float | None
    wrote: bool

    @property
    def is_scored(self) -> bool:
        """False while `only_if` has always skipped the subject, if its score shows that."""
        return self.score != LOWEST_SCORE


@dataclass
class Move:
    """What one writing did to the score."""

    round: int
    writing: Writing
    score: float
    change: float | None
    """None for the first score, unless the model says what the score starts from."""
    words: list[tuple[str, float]] = field(default_factory=list)

    @property
    def text(self) -> str:
        return text_of(self.writing)

    def conversation(self, most_others: int | None = None) -> tuple[list[Passage], int]:
        """The subject's posts among the nearest by others, if any, and how many more there are."""
        passages = passages_of(self.writing, "thread")
        others = [passage for passage in passages if not passage.own]
        if not others:
            return [], 0
        nearest = set(sorted(others, key=lambda passage: passage.distance)[:most_others])
        shown = [passage for passage in passages if passage.own or passage in nearest]
        return shown, len(others) - len(nearest)


@dataclass
class Why:
    subject: str
    period: RunPeriod
    """What the run was in the round explained."""
    periods: list[Record]
    alert_round: int | None
    history: list[Moment]
    """Every round since the subject's first."""
    moment: Moment
    """The round explained."""
    moves: list[Move]
    """The subject's writings up to that round."""
    notes: dict[str, str]
    """By part, an LLM's notes on the subject. Only the latest are stored."""
    unusable: dict[str, str]
    """By part, why an LLM's latest reply on the subject could not be used."""
    explanation: Explanation | None = None
    no_words: str | None = None
    """Why there is no explanation by words."""
    matches: list[Record] = field(default_factory=list)
    """Each sentence with its nearest symptom, the nearest first, if the run screens."""

    def largest_moves(self, number: int) -> list[Move]:
        """A first writing with no known change leads, since it set the score."""

        def size(move: Move) -> float:
            return math.inf if move.change is None else abs(move.change)

        return sorted(self.moves, key=size, reverse=True)[:number]

    def words(self) -> list[Record]:
        """Each distinct word, from the one that raised the score most."""
        found = defaultdict(list)
        for move in self.moves:
            for word, contribution in move.words:
                found[word].append(contribution)
        words = sorted(found, key=lambda word: -sum(found[word]))
        return [{"word": w, "times": len(found[w]), "contribution": sum(found[w])} for w in words]


def read_why(campaign: Snapshot, subject: str, run: int | None, at: int | None = None) -> Why:
    """What the stored answers say. By default: the run that alerted first, at its alert."""
    if subject not in campaign.subjects:
        close = difflib.get_close_matches(subject, campaign.subjects, 1)
        hint = f"; did you mean {close[0]}?" if close else ""
        raise InputError(f"{campaign.path} has no subject {subject}{hint}")
    who = campaign.subjects.index(subject)
    delays = campaign.delays[:, who].tolist()
    if run is None:
        run = delays.index(min((delay for delay in delays if delay), default=0))
    campaign.run(run)  # Refuses a run that is not there.
    alert_round = delays[run] - 1 if delays[run] else None

    wrote = {number for number, active in campaign.activity() if who in active}
    history = {}
    for number, _, answer in campaign.answers(run):
        if who < len(answer.scores):
            # Thresholds are stored in single precision, where 0.7 would show as 0.699999988.
            asked = float(str(answer.thresholds[who]))
            threshold = asked if math.isfinite(asked) else None
            history[number] = Moment(number, float(answer.scores[who]), threshold, number in wrote)
    if at is None:
        at = max(history) if alert_round is None else alert_round
    if at not in history:
        known = f"rounds {min(history)} to {max(history)}"
        raise InputError(f"{campaign.path} has scores for {subject} in {known}, not in round {at}")

    moves = []
    for number in progress(sorted(n for n in wrote if n <= at), "Reading writings"):
        now, before = history[number], history.get(number - 1)
        change = now.score - before.score if before and before.is_scored else None
        writing = merged(campaign.writings(number, [subject]))
        moves.append(Move(number, writing, now.score, change if now.is_scored else 0.0))
    period = next(each for each in campaign.history(run) if covers(each, at))
    return Why(
        subject,
        period,
        [row for row in periods(campaign) if row["run"] == run],
        alert_round,
        list(history.values()),
        history[at],
        moves,
        notes=_remembered(campaign, period, who, "notes"),
        unusable=_remembered(campaign, period, who, "unusable"),
    )


def _remembered(campaign: Snapshot, period: RunPeriod, who: int, key: str) -> dict[str, str]:
    if period.last_round is not None:
        return {}  # What is stored is from today's models.
    found = {}
    for part in period.run.parts:
        for memory in stored_memories(campaign, part, range(who, who + 1)).values():
            # A team's own scorer may keep anything under this key.
            if memory.get(key) and isinstance(memory[key], str):
                found[part] = memory[key]
    return found


def ask_models(why: Why, folder: Path, allow_code: bool, named: bool) -> None:
    """Adds what the campaign's models can tell. Unless the user `named` them, they may be gone."""
    folders = [folder]
    if not named and why.period.last_round is not None:
        # The models that a rebuild replaced may still be where they were.
        folders.insert(0, why.period.models)
    for each in folders:
        try:
            models = Models.load(each, allow_code=allow_code)
            if models.fingerprint not in {period["fingerprint"] for period in why.periods}:
                raise InputError(f"{each}: not this campaign's models; name those with --models")
        except (EriskError, OSError) as error:
            if named:
                raise
            why.no_words = f"the models could not be used ({error})."
        else:
            _add_words(why, models)
            if models.fingerprint == why.period.fingerprint:
                _add_matches(why, models)
            return


def _add_words(why: Why, models: Models) -> None:
    explanation = models.explain(why.period.run.number, [move.writing for move in why.moves])
    if explanation is None:
        why.no_words = "only the kinds ss3 and classifier, if linear on tf-idf, can give them."
    elif not math.isclose(explanation.score, why.moment.score, rel_tol=1e-4, abs_tol=1e-5):
        why.no_words = (
            f"they add up to {explanation.score:.6g}, which is not the score that was sent. "
            "If a rebuild replaced that round's models, name them with --models."
        )
    else:
        why.explanation, why.no_words = explanation, None
        for move, words in zip(why.moves, explanation.words, strict=True):
            move.words = words
        base = explanation.base
        start = 0.5 + 0.5 * math.tanh(base / 2) if explanation.link == "logistic" else base
        why.moves[0].change = why.moves[0].score - start


def _add_matches(why: Why, models: Models) -> None:
    from erisk_client.features.sentences import Sentences

    for name in why.period.run.parts:
        feature = models.parts[name]
        if isinstance(feature, Sentences):
            text = models.text_of(name)
            if text in ("thread", "context"):  # Others' sentences would pass for the subject's.
                text = "own"
            texts = [text_of(move.writing, text) for move in why.moves]
            for at, sentence, symptom, similarity in feature.matches(texts):
                match = {"round": why.moves[at].round, "sentence": sentence, "symptom": symptom}
                why.matches.append(match | {"similarity": similarity})
    why.matches.sort(key=lambda match: -match["similarity"])
