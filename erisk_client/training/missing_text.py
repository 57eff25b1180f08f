"""Training a line-up that reads other people's words on a corpus that has none of those.

A model that has learned nothing of replies must not be thrown off by them in a campaign.
"""

from collections.abc import Collection
from dataclasses import replace
from itertools import islice

from erisk_client.data.corpus import Corpus, has_threads
from erisk_client.data.text import Text, text_of
from erisk_client.errors import InputError
from erisk_client.lineup.lineup import Lineup
from erisk_client.model.part import BuiltIn, hooks_of, learns, settings_of
from erisk_client.model.scorer import is_stacked
from erisk_client.terminal import note

_OTHERS: tuple[Text, ...] = ("parents", "replies")
_ENOUGH = 5  # Subjects of each class.


def texts_missing_from(corpus: Corpus) -> list[str]:
    """Those of "parents" and "replies" that too few subjects of either class have.

    If only one class had them, a model would learn that having a thread tells the class.
    """
    classes = [[s for s in corpus.subjects if corpus.labels.get(s) == label] for label in (0, 1)]

    def is_common(text: Text, subjects: list[str]) -> bool:
        threaded = filter(has_threads, (corpus.histories[subject] for subject in subjects))
        having = (own for own in threaded if any(text_of(writing, text) for writing in own))
        return len(list(islice(having, _ENOUGH))) == min(_ENOUGH, len(subjects))

    return [text for text in _OTHERS if not all(is_common(text, each) for each in classes)]


def without_missing_text(lineup: Lineup, missing: Collection[str]) -> Lineup:
    """What learns reads only such words as the corpus has. Other parts stay as they are."""
    if not missing:
        return lineup
    learners = [name for name, part in lineup.parts.items() if learns(part) or is_stacked(part)]
    blank: list[str] = []
    for name in lineup.parts:
        inputs = lineup.inputs_of(name)
        if lineup.text_of(name) in missing or (inputs and set(blank).issuperset(inputs)):
            blank.append(name)
        elif name in learners and not set(blank).isdisjoint(inputs):
            _leave_out(lineup, name, blank, missing)
        elif untrained := [each for each in inputs if each in blank and each in learners]:
            _leave_out(lineup, name, untrained, missing)
    for name in lineup.needs(*(run.scorer for run in lineup.runs)):
        if name in blank and name in learners:
            raise _nothing_to_learn(lineup, name, missing)
    unusable = set(blank) & set(learners)
    scorers = [name for name in lineup.scorers if unusable.isdisjoint(lineup.needs(name))]
    if set(missing) == set(_OTHERS):
        lineup = _with_own_words(lineup, [name for name in learners if name not in blank])
    return lineup.with_runs(lineup.runs) if lineup.runs else lineup.with_parts(scorers)


def _leave_out(lineup: Lineup, name: str, blank: list[str], missing: Collection[str]) -> None:
    """Take the blank inputs out of a built-in part's list of members or features."""
    part = lineup.parts[name]
    left_out = [each for each in lineup.inputs_of(name) if each in blank]
    for key, value in settings_of(part).items():
        if isinstance(part, BuiltIn) and key in ("members", "feature") and isinstance(value, list):
            kept = [each for each in value if each not in blank]
            setattr(part, key, kept[0] if key == "feature" and len(kept) == 1 else kept)
            part.link(lineup.parts)
    if not set(blank).isdisjoint(lineup.inputs_of(name)):
        raise _nothing_to_learn(lineup, name, missing)
    note(f"{name}: does without {', '.join(left_out)}, as too few subjects have such text")


def _with_own_words(lineup: Lineup, learners: list[str]) -> Lineup:
    """For the learners and their features, since a thread would be new to them."""
    wiring = dict(lineup.wiring)
    readers = lineup.needs(*learners, known=lineup.scorers)
    named = [name for name in readers if not hooks_of(lineup.parts[name]).is_cleaning]
    changed = [
        name
        for name in named
        if lineup.text_of(name) in ("thread", "context") and lineup.reads_text(name)
    ]
    for name in changed:
        wiring[name] = replace(lineup.wiring_of(name), text=None, context=False)
    if not changed:
        return lineup
    note(f"{', '.join(changed)}: will read only subjects' own words, as too few have threads")
    return replace(lineup, parts=lineup.cleanings() | lineup.parts, wiring=wiring).connected()


def _nothing_to_learn(lineup: Lineup, name: str, missing: Collection[str]) -> InputError:
    return InputError(
        f"{lineup.source}, {name}: has nothing to learn from, as under {_ENOUGH} subjects of a"
        f" class have {' or '.join(missing)}; add a corpus with threads, or change `text`"
    )
