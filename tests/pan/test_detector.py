"""Training and identifying, from the commands down."""

import csv
import gzip
import json
import random
from collections import defaultdict
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.metrics import fbeta_score

from erisk_client.formats.xml import Conversation, Message, read_conversations
from erisk_client.pan.detector import DetectorSettings, Parties, reason_to_drop
from erisk_client.pan.training import (
    author_folds,
    best_threshold,
    train_detector,
    without_offenders,
)
from tests.pan.chats import (
    CUSTOMER,
    SELLER,
    SMALL_TALK,
    chat,
    chats,
    unrepeated,
    write_ids,
    write_xml,
)


def conversation(rows):
    return Conversation("c", tuple(Message(n, *row) for n, row in enumerate(rows, 1)))


@pytest.fixture(scope="session")
def models(once):
    def make(folder):
        made, sellers = chats(8, 30)
        train_detector(map(conversation, made.values()), sellers)[0].save(folder)

    return once("pan-models", make)


@pytest.fixture
def train(erisk, tmp_path):
    def run(made, sellers, *options, **expect):
        corpus, labels = write_xml(tmp_path / "a.xml", made), write_ids(tmp_path / "a.txt", sellers)
        arguments = corpus, "--labels", labels, "--out", tmp_path / "models", *options
        return erisk("pan", "train", *arguments, "--json", **expect)

    return run


@pytest.fixture
def identify(erisk, tmp_path):
    def run(made, models, *options, **expect):
        arguments = "--models", models, "--out", tmp_path / "found", *options
        shown = erisk("pan", "identify", write_xml(tmp_path / "b.xml", made), *arguments, **expect)
        return shown if expect else set((tmp_path / "found" / "problem1.txt").read_text().split())

    return run


def review(tmp_path):
    with (tmp_path / "found" / "authors.csv").open(newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))


@pytest.mark.parametrize(("sellers", "others"), [(8, 0), (8, 2), (3, 6), (2, 250), (1, 8)])
def test_any_share_of_offenders_will_do(train, identify, tmp_path, sellers, others):
    options = ("--offender-share", 0.2) if sellers > others else ()
    summary = train(*chats(sellers, others), *options)
    assert summary["conversations_with_offender"] == sellers
    assert (summary["out_of_fold"] is None) == (sellers == 1)
    unseen, truth = chats(4, 20, "new", seed=1)
    found = identify(unseen, tmp_path / "models")
    assert {row["author"] for row in review(tmp_path)[:4]} == truth
    assert found == truth or sellers == 1  # One offender is too few to tune a threshold on.
    assert found <= truth


def test_a_corpus_of_offenders_needs_the_expected_share(train, tmp_path):
    assert "harmless conversations, or" in train(*chats(8, 0), fails=True)
    assert "--offender-share" in train(*chats(8, 7), fails=True)
    assert "at most 1" in train(*chats(8, 0), "--offender-share", 4, fails=True)
    assert not (tmp_path / "models").exists()


def test_the_rarer_offenders_are_expected_to_be_the_fewer_are_flagged():
    rng, made = random.Random(0), []
    for n in range(60):
        # Some customers talk much like sellers, and some sellers hardly sell.
        seller, customer = SELLER + CUSTOMER * (n % 3), CUSTOMER + SELLER[: n % 10 // 7 * 2]
        made.append(conversation(chat(rng, {f"s{n}": seller, f"c{n}": customer}, 12)))
    sellers = {f"s{n}" for n in range(60)}
    common, rare = (train_detector(made, sellers, share=share)[1] for share in (0.9, 0.02))
    assert rare["threshold"] > common["threshold"]
    assert rare["out_of_fold"]["recall"] < common["out_of_fold"]["recall"]


def test_stand_ins_have_no_offender_and_keep_the_turns():
    made, sellers = chats(4, 0)
    real = [conversation(rows) for rows in made.values()]
    stand_ins = without_offenders(real, sellers)
    assert [set(each.authors) for each in stand_ins] == [{"c0", "c2"}] * 2 + [{"c1", "c3"}] * 2
    assert not any(message.text in SELLER for each in stand_ins for message in each.messages)
    assert [m.time for m in stand_ins[0].messages] == [m.time for m in real[0].messages]


@pytest.mark.parametrize("name", ["format-1", "format-2"])
def test_a_released_folder_gives_the_results_that_it_gave(erisk, tmp_path, name):
    """Versions 0.1.0 and 0.2.0 wrote the folders and authors.csv. Their cleaning differs."""
    chats, old = Path(__file__).parent / "format-1" / "chats.xml", Path(__file__).parent / name
    erisk("pan", "identify", chats, "--models", old / "models", "--out", tmp_path / "found")
    assert review(tmp_path) == list(csv.DictReader((old / "authors.csv").read_text().splitlines()))


def test_offenders_whom_the_filter_loses_are_counted_as_missed(train):
    made, sellers = chats(6, 10)
    made["alone"] = chat(random.Random(0), {"loner": SELLER})
    made["short"] = chat(random.Random(0), {"brief": SELLER, "x": CUSTOMER}, 11)
    made["shorter"] = chat(random.Random(0), {"s0": SELLER, "y": CUSTOMER}, 3)
    summary = train(made, sellers | {"loner", "brief", "elsewhere"})
    assert summary["dropped"] == {"one author": 1, "too few messages": 2}
    assert (summary["offenders"], summary["offenders_lost"]) == (8, 2)
    assert summary["out_of_fold"]["recall"] == 6 / 8


def test_junk_is_three_long_runs():
    talk = chat(random.Random(0), {"a": SMALL_TALK, "b": ["नमस्ते" * 9, "你好" * 30]})
    art = [("a", "", "#%" * 10)]
    assert reason_to_drop(conversation(talk + art * 2), 6) is None
    assert reason_to_drop(conversation(talk + art * 3), 6) == "junk"


def test_training_that_cannot_work_says_why(train, tmp_path):
    made, sellers = chats(3, 0)
    assert "--min-messages" in train(made, sellers, "--min-messages", 9, fails=True)
    assert "none of its ids" in train(made, {"nobody"}, fails=True)
    assert "every author" in train(made, sellers | {"c0", "c1", "c2"}, fails=True)
    silent = {name: [(a, t, "") for a, t, _ in rows] for name, rows in made.items()}
    assert "no text" in train(silent, sellers, "--offender-share", 0.5, fails=True)
    assert not (tmp_path / "models").exists()


def test_behaviour_by_hand():
    first = [("a", "23:58", "hi?"), ("a", "23:59", "x"), ("b", "00:04", "abcd"), ("a", "00:02", "")]
    second = [("b", "11:50 AM", "k"), ("a", "12:50 PM", "k"), ("b", "", "k")]
    parties = Parties.of([conversation(first), conversation(second)])
    # The order is that of the weights in model folders.
    names = ["starts", "ends", "messages", "share of messages", "share of text", "message length"]
    names += ["questions", "turn-taking", "reply time"]
    found = dict(zip(names, parties.behaviour.T.tolist(), strict=True))
    assert parties.authors == ["a", "b", "b", "a"]
    assert found["starts"] == found["ends"] == [1, 0, 1, 0]
    assert found["questions"] == pytest.approx([1 / 3, 0, 0, 0])
    assert found["turn-taking"] == pytest.approx([2 / 3, 1, 1, 1])
    assert found["share of text"] == pytest.approx([1 / 2, 1 / 2, 2 / 3, 1 / 3])
    # Over midnight is five minutes; a step back is no reply; an hour counts as 25 minutes.
    assert found["reply time"] == pytest.approx([0, np.log(6) / np.log(26), 0, 1])


def test_reply_time_alone_can_tell_the_parties_apart(train, identify, tmp_path):
    def quick_and_slow(prefix):
        made = {}
        for n in range(12):
            minute, rows = 0, []
            for turn in range(n % 2, 14 + n % 2):
                minute += 9 * (turn % 2)
                time = f"{minute // 60}:{minute % 60:02}"
                rows.append((f"{prefix}{'qs'[turn % 2]}{n}", time, "the same words"))
            made[f"{prefix}{n}"] = rows
        return made, {f"{prefix}q{n}" for n in range(12)}

    train(*quick_and_slow("old"), "--offender-share", 1)
    unseen, truth = quick_and_slow("new")
    assert identify(unseen, tmp_path / "models") == truth


@settings(max_examples=60)
@given(st.lists(st.sets(st.integers(0, 24), min_size=2, max_size=3), min_size=1, max_size=20))
def test_no_author_is_on_both_sides_of_a_fold(groups):
    # Two offenders who meet nobody else can always be put in different folds.
    groups = [*groups, {-1, 98}, {-2, 99}]
    parties = Parties.of([conversation((str(a), "", "") for a in group) for group in groups])
    folds = author_folds(parties, np.array([int(author) < 5 for author in parties.authors]))
    for training, held in folds:
        sides = [set().union(*np.array(groups)[side]) for side in (training, held)]
        assert not sides[0] & sides[1]
        assert min(sides[0]) < 5
    assert len(folds) >= 2
    assert (sum(held for _, held in folds) == 1).all()


def test_offenders_in_one_chain_of_partners_are_still_parted(train):
    rng = random.Random(0)
    made = {
        f"{n}-{step}": chat(rng, {f"s{n}": SELLER, f"c{n + step}": CUSTOMER})
        for n in range(10)
        for step in (0, 1)
    }
    summary = train(made, {f"s{n}" for n in range(10)}, "--offender-share", 1)
    assert summary["out_of_fold"]["f_beta"] == 1


@settings(max_examples=25)
@given(st.lists(st.tuples(st.integers(1, 6), st.booleans()), max_size=12))
def test_no_threshold_beats_the_tuned_one(pairs):
    scores, labels = map(np.array, zip(*sorted([(3, True), *pairs], reverse=True), strict=True))
    tuned = best_threshold(scores, labels, labels.sum(), np.ones(len(scores)))
    results = [
        fbeta_score(labels, scores > t, beta=0.5, zero_division=0) for t in [tuned, *range(6)]
    ]
    assert results[0] == pytest.approx(max(results))


def test_one_misread_conversation_does_not_flag_the_other_party():
    evidence = np.array([[5, 4], [5, -4]] * 5 + [[5, -4], [5, 4]])
    assert DetectorSettings(6).rank(["seller", "customer"] * 6, evidence).above(0.5) == ["seller"]


def test_what_identify_writes(models, identify, tmp_path):
    made, truth = chats(3, 6, "new", seed=2)
    made["short"] = [("news0", "09:00", SELLER[0]), ("news0", "09:00", SMALL_TALK[1])]
    made["crowd"] = chat(random.Random(0), {"news3": SELLER, "x": CUSTOMER, "y": SMALL_TALK}, 24)
    truth.add("news3")
    assert identify(made, models, "--review", 0) == truth
    flagged = {
        (c.get("id"), int(m.get("line"))): tuple(map(m.findtext, ["author", "time", "text"]))
        for c in ElementTree.parse(tmp_path / "found" / "problem2.xml").getroot()
        for m in c
    }
    lines = {(name, n): row for name, rows in made.items() for n, row in enumerate(rows, 1)}
    assert flagged == {place: row for place, row in lines.items() if row[2] in SELLER}
    rows = review(tmp_path)
    scores = [float(row["score"]) for row in rows]
    assert len(rows) == 21 and scores == sorted(scores, reverse=True)
    for row in rows[:4]:
        author, _, text = lines[row["conversation_1"], int(row["line_1"])]
        assert (row["flagged"], row["author"], row["text_1"]) == ("1", author, text)
    assert {(row["flagged"], row["text_1"]) for row in rows[4:]} == {("0", "")}
    for path in [tmp_path / "found", *(tmp_path / "found").iterdir()]:
        assert path.stat().st_mode & 0o077 == 0

    assert "--force" in identify(made, models, fails=True)
    identify(made, models, "--force", "--lines", "all")
    run = read_conversations(tmp_path / "found" / "problem2.xml")
    assert sum(len(c.messages) for c in run) == sum(row[0] in truth for row in lines.values())
    assert identify(made, models, "--force", "--threshold", 1) == set()


def test_neither_order_nor_batches_change_the_ranking(models, identify, tmp_path, monkeypatch):
    made, _ = chats(3, 6, "new", seed=3)
    identify(made, models)
    whole = review(tmp_path)
    monkeypatch.setattr("erisk_client.pan.detector._CONVERSATIONS_AT_ONCE", 2)
    identify(dict(reversed(made.items())), models, "--force")
    assert review(tmp_path) == whole


def test_quoted_lines_stay_text(models, identify, tmp_path):
    lines = [f"=SUM(1) \x9b2J\u202e{line}" for line in SELLER]
    identify({"c": chat(random.Random(0), {"=1+1": lines, "x": CUSTOMER})}, models)
    first = review(tmp_path)[0]
    assert first["author"] == "'=1+1"
    assert first["text_1"].startswith("'=SUM(1) \\x9b2J\\u202e")
    assert (tmp_path / "found" / "problem2.xml").read_bytes().isascii()


def test_a_file_that_the_filter_empties_gives_empty_runs(erisk, models, identify, tmp_path):
    assert identify({"c": [("a", "", "hello")]}, models) == set()
    assert "Nobody was scored" in erisk.notes
    assert not len(ElementTree.parse(tmp_path / "found" / "problem2.xml").getroot())


def test_a_broken_file_leaves_nothing(erisk, models, tmp_path):
    path = write_xml(tmp_path / "a.xml", chats(2, 2)[0])
    path.write_text(path.read_text()[:-40])
    arguments = "--models", models, "--out", tmp_path / "found"
    assert "line 72" in erisk("pan", "identify", path, *arguments, fails=True)
    assert not (tmp_path / "found").exists()


def test_model_folders_are_not_mixed_up(erisk, models, identify, train, tmp_path):
    made, sellers = chats(3, 3)
    made = unrepeated(made)
    train(made, sellers)
    assert "--force" in train(made, sellers, fails=True)
    corpus, early = tmp_path / "a.xml", tmp_path / "early"
    replay = "replay", corpus, "--models", models, "--db", tmp_path / "a.db"
    assert "erisk pan train made it" in erisk(*replay, fails=True)
    erisk("train", corpus, "--labels", tmp_path / "a.txt", "--lineup", "pan-early", "--out", early)
    assert "use erisk pan train" in identify(made, early, fails=True)


def test_the_persuader_is_found_in_held_out_chats(shared_data, train, identify, tmp_path):
    folder, rows = shared_data / "persuasion", defaultdict(list)
    with gzip.open(folder / "conversations.jsonl.gz") as file:
        for row in map(json.loads, file):
            rows[row["conversation"]].append((row["author"], "", row["text"]))
    known = set((folder / "train-labels.txt").read_text().split())
    persuaders = set((folder / "persuaders.txt").read_text().split())
    training, test = {}, {}
    for number, (name, said) in enumerate(rows.items()):
        half = training if any(author in known for author, _, _ in said) else test
        # The persuader always writes first, which would give the answer away.
        half[name] = said[number % 2 :]
    train(training, persuaders, "--offender-share", 1)
    found = identify(test, tmp_path / "models")
    authors = sorted({author for said in test.values() for author, _, _ in said})
    marks = [[author in chosen for author in authors] for chosen in (persuaders, found)]
    assert fbeta_score(*marks, beta=0.5) >= 0.9
