"""An explanation as text, as JSON and as a page."""

import math

import numpy as np

from erisk_client.model.scorer import Explanation
from erisk_client.report.explain import Moment, Move, Why
from erisk_client.report.output import render_page
from erisk_client.report.status import covers, history_table, was_rebuilt
from erisk_client.report.tables import (
    ANY_SCORE,
    NUMBERS,
    Record,
    Table,
    as_text,
    excerpt,
    lines,
    paragraph,
    plural,
)

SHADED = 200
"""Writings on the page; a subject can have thousands."""
_STEPS, _TRACK = 12, 31
_OTHERS_IN_TEXT, _OTHERS_ON_PAGE = 4, 20
"""Other people's posts shown around one writing; a thread can have thousands."""
_WHOSE_WORDS = "A model reads other people's words only if its text or context setting says so."


def explanation_text(why: Why, top: int) -> str:
    tables = [_score_table(why), *_tables(why, top, 70)]
    blocks = [lines(_headline(why)), *map(as_text, tables)]
    blocks += [paragraph(notes, "table") for notes in _notes(why)]
    if why.moment.is_scored:
        blocks += _conversations(why.largest_moves(top))
    if why.no_words:
        blocks.append(lines([f"No words are shown: {why.no_words}"]))
    return "\n\n".join(blocks)


def explanation_page(why: Why, top: int) -> bytes:
    # Matplotlib takes a second to import, which the other two views do not need.
    from erisk_client.report.figures import against_threshold

    moves = sorted(why.largest_moves(SHADED), key=lambda move: move.round)
    return render_page(
        "explain",
        why=why,
        headline=_headline(why),
        plot=against_threshold(why),
        tables=_tables(why, top, 200),
        notes=_notes(why),
        moves=moves,
        conversations=[move.conversation(_OTHERS_ON_PAGE) for move in moves],
        whose_words=_WHOSE_WORDS,
        score=NUMBERS["score"],
        strongest=max((abs(value) for move in moves for _, value in move.words), default=0),
    )


def explanation_record(why: Why) -> Record:
    run, explanation = why.period.run, why.explanation
    writings = []
    for move in why.moves:
        row = {"round": move.round, "score": move.score, "change": move.change, "text": move.text}
        passages, _ = move.conversation()
        writings.append(row | {"conversation": [passage._asdict() for passage in passages]})
    return {
        "subject": why.subject,
        "run": run.number,
        "scorer": run.scorer,
        "policy": run.policy,
        "run_history": why.periods,
        "alert_round": why.alert_round,
        "round": why.moment.round,
        "score": why.moment.score,
        "threshold": why.moment.threshold,
        "history": [moment._asdict() for moment in why.history],
        "writings": writings,
        "words": why.words() if explanation else None,
        "matches": why.matches,
        "notes": why.notes,
        "unusable": why.unusable,
        "base": explanation.base if explanation else None,
        "total": explanation.total if explanation else None,
        "link": explanation.link if explanation else None,
        "no_words": why.no_words,
    }


def _headline(why: Why) -> list[str]:
    who, run, moment = why.subject, why.period.run, why.moment
    name = f"Run {run.number} ({run.name})"
    alert = f"{name} has not alerted on {who}."
    if why.alert_round is not None:
        if not covers(why.period, why.alert_round):
            name = f"Run {run.number}, with another scorer or policy,"
        read = sum(each.wrote for each in why.history if each.round <= why.alert_round)
        alert = (
            f"{name} alerted on {who} in round {why.alert_round}, after {plural(read, 'writing')}."
        )

    score = f"In round {moment.round} the score was {moment.score:.4f}"
    if not moment.is_scored:
        score = f"By round {moment.round}, only_if had always skipped this subject."
    elif moment.threshold is None:
        score += ", and the policy named no threshold."
    elif moment.threshold < ANY_SCORE:
        score += ", and the policy alerts on any score."
    else:
        score += f", against a threshold of {moment.threshold:.4f}."

    then = " then" if was_rebuilt(why.periods) else ""
    told = [alert, score, f"Scorer{then}: {run.scorer}. Policy{then}: {run.policy}."]
    for part, cause in why.unusable.items():
        told.append(f"The latest reply that {part} got on {who} was unusable: {cause}.")
    return told


def _notes(why: Why) -> list[str]:
    latest = why.history[-1].round
    return [f"The notes of {part} after round {latest}: {text}" for part, text in why.notes.items()]


def _tables(why: Why, top: int, length: int) -> list[Table]:
    """`length` is how much of a writing fits in a row."""
    tables = [history_table(why.periods)] if was_rebuilt(why.periods) else []
    if why.moment.is_scored:
        tables.append(_moves_table(why, top, length))
    if why.matches:
        tables.append(_matches_table(why, top, length))
    if why.explanation:
        tables.append(_words_table(why.words(), why.explanation, top))
    return tables


def _moves_table(why: Why, top: int, length: int) -> Table:
    rows = [vars(move) | {"writing": excerpt(move.text, length)} for move in why.largest_moves(top)]
    notes = ["The first writing set the score."] if rows[0]["change"] is None else []
    for period in why.periods[1:]:
        if any(row["round"] == period["first_round"] for row in rows):
            notes.append(f"The change in round {period['first_round']} includes a rebuild's.")
    columns = ["round", "change", "score", "writing"]
    return Table("The writings that moved the score most", columns, rows, note=" ".join(notes))


def _words_table(words: list[Record], explanation: Explanation, top: int) -> Table:
    """The strongest words either way, and the rest in one row, so that the column adds up."""
    shown = [word for word in words if word["contribution"] > 0][:top]
    shown += [word for word in words if word["contribution"] < 0][-top:]
    rest = [word for word in words if word not in shown]
    footer = [
        {
            "word": plural(len(rest), "other word"),
            "times": sum(word["times"] for word in rest),
            "contribution": math.fsum(word["contribution"] for word in rest),
        },
        {"word": "base", "contribution": explanation.base},
        {"word": "total", "contribution": explanation.total},
    ]
    note = "The total is the score."
    if explanation.link == "logistic":
        score = f"1 / (1 + exp({-explanation.total:.4f}))"
        note = f"The total is in log-odds: {score} is the score, {explanation.score:.4f}."
    rows = [word | {"word": excerpt(word["word"], 40)} for word in shown]
    columns = ["word", "times", "contribution"]
    return Table("The words that moved the score most", columns, rows, footer, note)


def _matches_table(why: Why, top: int, length: int) -> Table:
    """A sentence that the subject repeats is listed once."""
    unique: dict[tuple[str, str], Record] = {}
    for match in why.matches:
        unique.setdefault((match["sentence"], match["symptom"]), match)
    rows = [row | {"sentence": excerpt(row["sentence"], length)} for row in unique.values()]
    note = (
        "Similarity is the cosine with the symptom's description, and is no diagnosis. A low one "
        "means little, and a sentence that denies a symptom can be near it too."
    )
    columns = ["round", "similarity", "symptom", "sentence"]
    return Table("The sentences nearest to a symptom", columns, rows[:top], note=note)


def _conversations(moves: list[Move]) -> list[str]:
    blocks = []
    for move in moves:
        passages, more = move.conversation(_OTHERS_IN_TEXT)
        block = [f"Round {move.round}"]
        for passage in passages:
            start, length = (">", 300) if passage.own else (" ", 100)
            block.append(f"{start} {passage.mark} {excerpt(passage.text, length)}")
        if more:
            block.append(f"  and {plural(more, 'more post')}")
        if passages:
            blocks.append(lines(block))
    title = "The conversation around the writings that moved the score; > marks the subject's words"
    return [f"{title}\n{_WHOSE_WORDS}", *blocks] if blocks else []


def _score_table(why: Why) -> Table:
    """Rounds spread evenly up to the one explained, with the alert's and the latest."""
    numbers = {why.moves[round(at)].round for at in np.linspace(0, len(why.moves) - 1, _STEPS)}
    numbers |= {why.moment.round, why.history[-1].round}
    moments = [m for m in why.history if m.round in numbers or m.round == why.alert_round]
    values = [value for moment in moments for value in _marks(moment).values()] or [0]
    low, span = min(values), (max(values) - min(values)) or 1

    rows = []
    for moment in moments:
        track = [" "] * _TRACK
        for mark, value in _marks(moment).items():
            track[round((value - low) / span * (_TRACK - 1))] = mark
        if moment.round == why.alert_round:
            track.append("  alert")
        rows.append(moment._asdict() | {"(o score, | threshold)": "".join(track)})
    return Table(
        "The score over time", ["round", "score", "threshold", "(o score, | threshold)"], rows
    )


def _marks(moment: Moment) -> dict[str, float]:
    marks = {}
    if moment.threshold is not None and moment.threshold >= ANY_SCORE:
        marks["|"] = moment.threshold
    if moment.is_scored:
        marks["o"] = moment.score
    return marks
