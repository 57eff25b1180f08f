"""The PAN commands: quality on held-out persuasion chats, and time and memory at PAN's size.

Usage: python -m benchmarks.pan [quality] [early] [speed] [--scale 1.0]
"""

import argparse
import gzip
import json
import math
import random
import tempfile
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import redirect_stderr
from io import StringIO
from itertools import accumulate
from pathlib import Path

import numpy as np
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import StratifiedKFold, cross_val_predict

from benchmarks.measuring import measure
from benchmarks.workload import DATA
from erisk_client.formats.xml import Conversation, Message, conversations_xml
from erisk_client.pan.detector import Collection
from erisk_client.pan.identify import rank_authors
from erisk_client.pan.measures import compare
from erisk_client.pan.training import best_threshold, train_detector

PERSUASION = DATA / "persuasion"
DRAWS = 10
PENALTY = math.log(3) / 89

Chats = list[Conversation]


def persuasion(folder: Path = PERSUASION) -> tuple[Chats, Chats, set[str]]:
    """The training chats, the test chats and the persuaders."""
    messages = defaultdict(list)
    with gzip.open(folder / "conversations.jsonl.gz") as file:
        for row in map(json.loads, file):
            chat = messages[row["conversation"]]
            chat.append(Message(len(chat) + 1, row["author"], "", row["text"]))
    training = set((folder / "train-labels.txt").read_text().split())
    halves: dict[bool, Chats] = {True: [], False: []}
    for name, chat in messages.items():
        halves[any(m.author in training for m in chat)].append(Conversation(name, tuple(chat)))
    return halves[True], halves[False], set((folder / "persuaders.txt").read_text().split())


def either_starts(chats: Chats, rng: random.Random) -> Chats:
    """The persuader always writes first, which gives the answer away; so half lose that line."""
    return [Conversation(chat.id, chat.messages[rng.randrange(2) :]) for chat in chats]


def thinned(chats: Chats, persuaders: set[str], share: float, rng: random.Random) -> Chats:
    """A few chats stay whole. The others lose their persuader and are interleaved in pairs."""
    chats = rng.sample(chats, len(chats))
    whole = round(len(chats) * share / (2 - share))
    sides = [[m for m in chat.messages if m.author not in persuaders] for chat in chats[whole:]]
    innocent = []
    for number, pair in enumerate(zip(sides[::2], sides[1::2], strict=False)):
        turns = [message for turn in zip(*pair, strict=False) for message in turn]
        numbered = (Message(line, m.author, "", m.text) for line, m in enumerate(turns, 1))
        innocent.append(Conversation(f"{chats[whole + 2 * number].id}x", tuple(numbered)))
    return either_starts(chats[:whole] + innocent, rng)


def among_unrelated(chats: Chats, half: str, share: float, rng: random.Random) -> Chats:
    """A few chats among others that are made of forum posts, dealt out sentence by sentence."""
    with gzip.open(DATA / "cssrs" / f"{half}.jsonl.gz") as file:
        sentences = [s for row in map(json.loads, file) for s in row["text"].split(". ")]
    others = []
    for start in range(0, len(sentences) - 20, 20):
        lines = enumerate(sentences[start : start + 20], 1)
        said = tuple(Message(n, f"{half}{start + n % 2}", "", text) for n, text in lines)
        others.append(Conversation(f"{half}{start}", said))
    return either_starts(rng.sample(chats, round(len(others) * share / (1 - share))) + others, rng)


def two_stages(train: Chats, test: Chats, offenders: set[str], share: float | None) -> set[str]:
    with redirect_stderr(StringIO()):
        detector, _ = train_detector(train, offenders, share=share)
    return set(rank_authors(Collection(test), detector)[0].above(detector.settings.threshold))


def flat(train: Chats, test: Chats, offenders: set[str], share: float | None) -> set[str]:
    """One classifier on each author's text, with the same terms and the same rule for tuning."""

    def texts(chats: Chats) -> dict[str, str]:
        own = defaultdict(list)
        for message in (message for chat in chats for message in chat.messages):
            own[message.author].append(message.text)
        return {author: "\n".join(lines) for author, lines in own.items()}

    known, unknown = texts(train), texts(test)
    tfidf = TfidfVectorizer(token_pattern=r"\w+|[^\w\s]", ngram_range=(1, 2), sublinear_tf=True)
    rows, labels = tfidf.fit_transform(known.values()), np.isin(list(known), list(offenders))
    model = LogisticRegression(C=10, class_weight="balanced", max_iter=1000)
    folds = StratifiedKFold(min(5, labels.sum()))
    scores = cross_val_predict(model, rows, labels, cv=folds, method="predict_proba")[:, 1]
    order = np.argsort(-scores)
    # A chat has two authors, so each offender comes with this many innocent ones.
    innocents = (2 - share) / share if share else (~labels).sum() / labels.sum()
    weights = np.where(labels, 1, innocents * labels.sum() / (~labels).sum())
    threshold = best_threshold(scores[order], labels[order], labels.sum(), weights[order])
    scores = model.fit(rows, labels).predict_proba(tfidf.transform(unknown.values()))[:, 1]
    return {author for author, score in zip(unknown, scores, strict=True) if score > threshold}


def quality(train: Chats, test: Chats, persuaders: set[str]) -> None:
    def thin(share: float):
        return lambda chats, rng: thinned(chats, persuaders, share, rng)

    def unrelated(half: str):
        return lambda chats, rng: among_unrelated(chats, half, 0.04, rng)

    def recorded(chats: Chats, rng: random.Random) -> Chats:
        return chats

    # How the training and the test chats are drawn, how often, and --offender-share.
    cases = {
        "as recorded": (recorded, recorded, 1, 1),
        "either party starts": (either_starts, either_starts, 3, 1),
        "4%, among unrelated text": (unrelated("train"), unrelated("test"), 3, None),
        "4%, among other persuadees": (thin(0.04), thin(0.04), DRAWS, None),
        "trained on all, tested at 4%": (either_starts, thin(0.04), DRAWS, 0.04),
        "trained on all, 4% in unrelated": (either_starts, unrelated("test"), 3, 0.04),
        "trained at 0.8%, tested at 4%": (thin(0.008), thin(0.04), DRAWS, None),
    }
    print(f"{len(train)} training and {len(test)} test chats; means over the draws")
    print(f"{'':32}{'method':12}{'draws':>6}{'P':>7}{'R':>7}{'F0.5':>7}{'lowest':>8}")
    for name, (for_train, for_test, draws, share) in cases.items():
        for method in (two_stages, flat):
            results = []
            for rng in map(random.Random, range(draws)):
                known, unknown = for_train(train, rng), for_test(test, rng)
                truth = persuaders & {author for chat in unknown for author in chat.authors}
                found = compare(method(known, unknown, persuaders, share), truth, 1)
                results.append([found[key] for key in ("precision", "recall", "f_beta")])
            means = "".join(f"{mean:7.3f}" for mean in np.mean(results, axis=0))
            print(f"{name:32}{method.__name__:12}{draws:6}{means}{np.min(results, 0)[2]:8.3f}")


def erisk(*arguments: object) -> tuple[str, str]:
    """A real command's output, and its time and peak memory."""
    with tempfile.TemporaryFile("w+") as output:
        cost = measure(*arguments, stdout=output)
        output.seek(0)
        spent = f"{cost.seconds:6.1f} s ({cost.cpu_seconds:.1f} s of CPU) {cost.megabytes:6.0f} MB"
        return output.read(), spent


def write(path: Path, chats: Iterable[Conversation]) -> Path:
    with path.open("w", encoding="utf-8") as file:
        file.writelines(conversations_xml(chats))
    return path


def early(train: Chats, test: Chats, persuaders: set[str], folder: Path) -> None:
    rng = random.Random(0)
    known = write(folder / "known.xml", thinned(train, persuaders, 0.25, rng))
    unknown = write(folder / "unknown.xml", thinned(test, persuaders, 0.25, rng))
    offenders, labels = folder / "offenders.txt", folder / "labels.txt"
    offenders.write_text("\n".join(persuaders))
    print(f"pan-early, with a persuader in 25% of the chats; p = {PENALTY:.5f}")
    for by in ("author", "conversation"):
        models, db, given = folder / by, folder / f"{by}.db", ("--labels", offenders, "--by", by)
        erisk("train", known, *given, "--lineup", "pan-early", "--out", models)
        erisk("replay", unknown, "--by", by, "--models", models, "--db", db)
        labels.write_text(erisk("corpus", "labels", unknown, *given)[0])
        shown, _ = erisk("evaluate", "--db", db, "--labels", labels, "--penalty", PENALTY, "--json")
        for run in json.loads(shown):
            keys = ("precision", "recall", "f1", "latency", "f_latency")
            figures = "  ".join(f"{key} {run[key] or 0:.3f}" for key in keys)
            print(f"by {by:14}run {run['run']}  {figures}")


def generated(conversations: int, messages: int, seed: int) -> Iterator[Conversation]:
    """Made-up words. Most conversations are short, and most messages are in the long ones.

    One long conversation in 25 has an offender, whose id starts with `ffff`.
    """
    rng = random.Random(0)
    words = ["".join(rng.choices("etaoinshrdlucm", k=rng.randint(2, 8))) for _ in range(200_000)]
    zipf = list(accumulate(1 / rank for rank in range(1, len(words) + 1)))
    rng.seed(seed)
    for left in range(conversations, 0, -1):
        long = rng.random() < (messages / left - 3.5) / 76.5
        length = rng.randint(10, 150) if long else rng.randint(1, 6)
        messages -= length
        authors = [f"0{rng.getrandbits(124):031x}" for _ in range(rng.choice([1, 2, 2, 2, 2, 3]))]
        if offending := long and rng.random() < 0.04:
            authors[0] = f"ffff{seed:014}{rng.randrange(conversations // 600 + 3):014}"
        minute, chat = rng.randrange(1440), []
        for line in range(1, length + 1):
            author, minute = rng.choice(authors), (minute + rng.randrange(2)) % 1440
            text = rng.choices(words, cum_weights=zipf, k=rng.randint(1, 14))
            if offending and author == authors[0] and rng.random() < 0.3:
                text += rng.choices(words[500:540], k=2)
            said = " ".join(text) + rng.choice(["", "", "", "?", " :)", " 2’"])
            chat.append(Message(line, author, f"{minute // 60:02}:{minute % 60:02}", said))
        yield Conversation(f"{rng.getrandbits(128):032x}", tuple(chat))


def speed(folder: Path, scale: float) -> None:
    offenders: set[str] = set()

    def noting(chats: Iterable[Conversation]) -> Iterator[Conversation]:
        for chat in chats:
            offenders.update(author for author in chat.authors if author.startswith("ffff"))
            yield chat

    def sized(conversations: int, messages: int, seed: int) -> Iterator[Conversation]:
        return generated(round(conversations * scale), round(messages * scale), seed)

    train = write(folder / "train.xml", noting(sized(67_000, 900_000, 1)))
    test = write(folder / "test.xml", sized(155_000, 2_100_000, 2))
    labels, models = folder / "train-offenders.txt", folder / "models"
    labels.write_text("\n".join(offenders))
    for name, file, options in [
        ("train", train, ("--labels", labels, "--out", models)),
        ("identify", test, ("--models", models, "--out", folder / "found")),
    ]:
        shown, cost = erisk("pan", name, file, *options, "--json")
        figures = json.loads(shown)
        size = f"{figures['conversations']:,} conversations, {figures['messages']:,} messages"
        print(f"pan {name:9}{cost}  {size}, {file.stat().st_size / 1e6:.0f} MB of XML", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=["quality", "early", "speed"])
    parser.add_argument("--scale", type=float, default=1, help="of the generated files")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        if "speed" in options.parts:
            speed(Path(scratch), options.scale)
        if not PERSUASION.is_dir():
            print(f"The persuasion chats are not in {PERSUASION}, so quality is not measured")
            return
        train, test, persuaders = persuasion()
        if "quality" in options.parts:
            quality(train, test, persuaders)
        if "early" in options.parts:
            early(train, test, persuaders, Path(scratch))


if __name__ == "__main__":
    main()
