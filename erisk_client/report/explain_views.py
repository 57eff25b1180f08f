"""An explanation as text, as JSON and as a page."""

import math
from typing import TYPE_CHECKING

import numpy as np

from erisk_client.report.explain import ANY_SCORE, Moment, Move, Why, shown_score
from erisk_client.report.output import render_page
from erisk_client.report.status import covers, history_table, was_rebuilt
from erisk_client.report.tables import (
    Column,
    Record,
    Table,
    as_text,
    count,
    excerpt,
    fixed,
    paragraph,
    plural,
    signed,
)
from erisk_client.terminal import printable

if TYPE_CHECKING:
    from erisk_client.model.scorer import Explanation

SHADED = 200
"""Writings on the page; a subject can have thousands."""
_STEPS, _TRACK = 12, 31
_OTHERS_IN_TEXT, _OTHERS_ON_PAGE = 4, 20
"""Other people's posts shown around one writing; a thread can have thousands."""
_WHOSE_WORDS = "A model reads other people's words only if its text or context setting says so."


def _number(value: float) -> str:
    return f"{value:.4f}"


def _threshold(value: float) -> str:
    return "any score" if value < ANY_SCORE else _number(value)


def headline(why: Why) -> list[str]:
    who, run = printable(why.subject), printable(f"Run {why.run.number} ({why.run.name})")
    if why.alert_round is None:
        lines = [f"{run} has not alerted on {who}."]
    else:
        if not covers(why.period, why.alert_round):
            run = f"Run {why.run.number}, with another scorer or policy,"
        read = sum(each.wrote for each in why.history if each.round <= why.alert_round)
        lines = [
            f"{run} alerted on {who} in round {why.alert_round}, after {plural(read, 'writing')}."
        ]
    moment = why.moment
    line = f"In round {moment.round} the score was {_number(moment.score)}"
    if not moment.is_scored:
        lines.append(f"By round {moment.round}, only_if had always skipped this subject.")
    elif moment.threshold is None:
        lines.append(f"{line}, and the policy named no threshold.")
    elif moment.any_score:
        lines.append(f"{line}, and the policy alerts on any score.")
    else:
        lines.append(f"{line}, against a threshold of {_number(moment.threshold)}.")
    then = " then" if was_rebuilt(why.periods) else ""
    lines.append(printable(f"Scorer{then}: {why.run.scorer}. Policy{then}: {why.run.policy}."))
    for part, cause in why.unusable.items():
        lines.append(printable(f"The latest reply that {part} got on {who} was unusable: {cause}."))
    return lines


def _notes(why: Why) -> list[str]:
    latest = why.history[-1].round
    return [f"The notes of {part} after round {latest}: {text}" for part, text in why.notes.items()]


def moves_table(why: Why, top: int, length: int) -> Table:
    columns = [
        Column("round", "Round", str),
        Column("change", "Change", signed(4)),
        Column("score", "Score", shown_score),
        Column("text", "Writing"),
    ]
    rows = [
        {"round": m.round, "change": m.change, "score": m.score, "text": excerpt(m.text, length)}
        for m in why.largest_moves(top)
    ]
    notes = ["The first writing set the score."] if rows[0]["change"] is None else []
    for period in why.periods[1:]:
        if any(row["round"] == period["first_round"] for row in rows):
            notes.append(f"The change in round {period['first_round']} includes a rebuild's.")
    return Table("The writings that moved the score most", columns, rows, note=" ".join(notes))


def words_table(why: Why, explanation: "Explanation", top: int) -> Table:
    """The strongest words either way, and the rest in one row, so that the column adds up."""
    words, total = why.words(), explanation.total
    shown = [w for w in words if w.contribution > 0][:top]
    shown += [w for w in words if w.contribution < 0][-top:]
    rest = set(words) - set(shown)
    footer = [
        {
            "word": plural(len(rest), "other word"),
            "times": sum(word.times for word in rest),
            "contribution": math.fsum(word.contribution for word in rest),
        },
        {"word": "base", "contribution": explanation.base},
        {"word": "total", "contribution": total},
    ]
    note = "The total is the score."
    if explanation.link == "logistic":
        note = f"The total is in log-odds: 1 / (1 + exp({-total:.4f})) is the score, "
        note += f"{_number(explanation.score)}."
    columns = [
        Column("word", "Word"),
        Column("times", "Times", count),
        Column("contribution", "Contribution", signed(4)),
    ]
    rows = [word._asdict() | {"word": excerpt(word.word, 40)} for word in shown]
    return Table("The words that moved the score most", columns, rows, footer, note)


def matches_table(why: Why, top: int, length: int) -> Table:
    """A sentence that the subject repeats is listed once."""
    rows: dict[tuple[str, str], Record] = {}
    for match in why.matches:
        row = match._asdict() | {"text": excerpt(match.sentence, length)}
        rows.setdefault((match.sentence, match.symptom), row)
    columns = [
        Column("round", "Round", str),
        Column("similarity", "Similarity", fixed(2)),
        Column("symptom", "Symptom"),
        Column("text", "Sentence"),
    ]
    note = (
        "Similarity is the cosine with the symptom's description, and is no diagnosis. A low one "
        "means little, and a sentence that denies a symptom can be near it too."
    )
    return Table(
        "The sentences nearest to a symptom", columns, list(rows.values())[:top], note=note
    )


def _tables(why: Why, top: int, length: int) -> list[Table]:
    """`length` is how much of a writing fits in a row."""
    tables = [history_table(why.periods)] if was_rebuilt(why.periods) else []
    if why.moment.is_scored:
        tables.append(moves_table(why, top, length))
    if why.matches:
        tables.append(matches_table(why, top, length))
    if why.explanation:
        tables.append(words_table(why, why.explanation, top))
    return tables


def explanation_text(why: Why, top: int) -> str:
    tables = [_score_table(why), *_tables(why, top, 70)]
    blocks = ["\n".join(headline(why)), *map(as_text, tables)]
    blocks += [paragraph(notes, "table") for notes in _notes(why)]
    if why.moment.is_scored:
        blocks += _conversations(why.largest_moves(top))
    if why.no_words:
        blocks.append(printable(f"No words are shown: {why.no_words}"))
    return "\n\n".join(blocks)


def _conversations(moves: list[Move]) -> list[str]:
    blocks = []
    for move in moves:
        passages, more = move.conversation(_OTHERS_IN_TEXT)
        if not passages:
            continue
        lines = [f"Round {move.round}"]
        for passage in passages:
            start, length = (">", 300) if passage.own else (" ", 100)
            lines.append(printable(f"{start} {passage.mark} {excerpt(passage.text, length)}"))
        if more:
            lines.append(f"  and {plural(more, 'more post')}")
        blocks.append("\n".join(lines))
    title = "The conversation around the writings that moved the score; > marks the subject's words"
    return [f"{title}\n{_WHOSE_WORDS}", *blocks] if blocks else []


def _score_table(why: Why) -> Table:
    """Rounds spread evenly up to the one explained, with the alert's and the latest."""
    before = [m.round for m in why.history if m.round <= why.moment.round and m.wrote]
    places = np.linspace(0, len(before) - 1, _STEPS)
    numbers = {before[round(place)] for place in places}
    numbers |= {why.moment.round, why.history[-1].round}
    moments = [m for m in why.history if m.round in numbers or m.round == why.alert_round]

    def drawn(moment: Moment) -> dict[str, float]:
        marks = {}
        if moment.threshold is not None and not moment.any_score:
            marks["|"] = moment.threshold
        if moment.is_scored:
            marks["o"] = moment.score
        return marks

    values = [value for moment in moments for value in drawn(moment).values()] or [0]
    low, span = min(values), (max(values) - min(values)) or 1

    def track(moment: Moment) -> str:
        marks = [" "] * _TRACK
        for mark, value in drawn(moment).items():
            marks[round((value - low) / span * (_TRACK - 1))] = mark
        if moment.round == why.alert_round:
            marks.append("  alert")
        return "".join(marks)

    columns = [
        Column("round", "Round", str),
        Column("score", "Score", shown_score),
        Column("threshold", "Threshold", _threshold),
        Column("track", "o score, | threshold"),
    ]
    rows = [moment._asdict() | {"track": track(moment)} for moment in moments]
    return Table("The score over time", columns, rows)


def explanation_record(why: Why) -> Record:
    explanation = why.explanation
    return {
        "subject": why.subject,
        "run": why.run.number,
        "scorer": why.run.scorer,
        "policy": why.run.policy,
        "run_history": why.periods,
        "alert_round": why.alert_round,
        "round": why.moment.round,
        "score": why.moment.score,
        "threshold": why.moment.threshold,
        "history": [moment._asdict() for moment in why.history],
        "writings": [_move_record(move) for move in why.moves],
        "words": [word._asdict() for word in why.words()] if explanation else None,
        "matches": [match._asdict() for match in why.matches],
        "notes": why.notes,
        "unusable": why.unusable,
        "base": explanation.base if explanation else None,
        "total": explanation.total if explanation else None,
        "link": explanation.link if explanation else None,
        "no_words": why.no_words or None,
    }


def _move_record(move: Move) -> Record:
    passages, _ = move.conversation()
    return {
        "round": move.round,
        "score": move.score,
        "change": move.change,
        "text": move.text,
        "conversation": [passage._asdict() for passage in passages],
    }


def explanation_page(why: Why, top: int) -> bytes:
    # Matplotlib takes a second to import, which the other two views do not need.
    from erisk_client.report.figures import against_threshold

    moves = sorted(why.largest_moves(SHADED), key=lambda move: move.round)
    return render_page(
        "explain",
        why=why,
        headline=headline(why),
        plot=against_threshold(why),
        tables=_tables(why, top, 200),
        notes=_notes(why),
        moves=moves,
        conversations=[move.conversation(_OTHERS_ON_PAGE) for move in moves],
        whose_words=_WHOSE_WORDS,
        score=shown_score,
        strongest=max((abs(value) for move in moves for _, value in move.words), default=0),
    )
