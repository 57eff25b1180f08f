"""Time and peak memory of reading a synthetic corpus in each format, and of stepping through it.

Usage: python -m benchmarks.readers [--writings 2000000] [--threads 20000] [FORMAT ...]
"""

import argparse
import csv
import gzip
import json
import multiprocessing
import random
import resource
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from datetime import datetime, timedelta
from pathlib import Path

from erisk_client.corpus.read import read_corpus
from erisk_client.data.corpus import Corpus

HISTORY = 667  # 3,000 subjects for 2 million writings, as in a real training set.
COMMENTS = 48
DATES = [str(datetime(2020, 1, 1) + timedelta(hours=n)) for n in range(HISTORY)]
Histories = Iterator[tuple[str, list[tuple[str, str]]]]


def texts() -> list[str]:
    """About 35 words each, with Zipf's frequencies; one in five is not ASCII."""
    rng = random.Random(0)
    letters = "etaoinshrdlucmfwypvbg"
    words = ["".join(rng.choices(letters, k=rng.randint(2, 7))) for _ in range(5000)]
    stock = rng.choices(words, [1 / rank for rank in range(1, 5001)], k=100_000)
    lengths = [1 + int(rng.expovariate(1 / 34)) for _ in range(20_000)]
    return [" ".join(rng.choices(stock, k=k)) + "’" * (k % 5 == 0) for k in lengths]


def histories(writings: int) -> Histories:
    rng, stock = random.Random(0), texts()
    for start in range(0, writings, HISTORY):
        own = rng.choices(stock, k=min(HISTORY, writings - start))
        yield f"subject{start // HISTORY}", list(zip(DATES, own, strict=False))


def write_xml(folder: Path, people: Histories, chunks: int = 1) -> None:
    for subject, rows in people:
        for n in range(chunks):
            stretch = rows[len(rows) * n // chunks : len(rows) * (n + 1) // chunks]
            body = "".join(
                f"<WRITING><TITLE> </TITLE><DATE> {date} </DATE><INFO> reddit post </INFO>"
                f"<TEXT> {text} </TEXT></WRITING>\n"
                for date, text in reversed(stretch)
            )
            path = folder / (f"chunk{n + 1}/{subject}_{n + 1}" if chunks > 1 else subject)
            path.parent.mkdir(exist_ok=True)
            document = f"<INDIVIDUAL><ID>{subject}</ID>{body}</INDIVIDUAL>"
            path.with_suffix(".xml").write_text(document, "utf-8")


def write_jsonl(folder: Path, people: Histories) -> None:
    with gzip.open(folder / "a.jsonl.gz", "wt", 1, "utf-8") as file:
        for subject, rows in people:
            objects = ({"subject": subject, "date": d, "title": "", "text": t} for d, t in rows)
            file.write("".join(json.dumps(row) + "\n" for row in objects))


def write_csv(folder: Path, people: Histories) -> None:
    with (folder / "a.csv").open("w", encoding="utf-8", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(["subject", "date", "title", "text"])
        writer.writerows((subject, d, "", t) for subject, rows in people for d, t in rows)


def write_parquet(folder: Path, people: Histories) -> None:
    import pandas as pd

    rows = [(subject, date, None, text) for subject, own in people for date, text in own]
    frame = pd.DataFrame(rows, columns=["subject", "date", "title", "text"])
    frame["date"] = pd.to_datetime(frame["date"])
    frame.to_parquet(folder / "a.parquet")


def write_threads(folder: Path, people: Histories) -> None:
    rng, stock = random.Random(1), texts()
    for subject, rows in people:
        threads = []
        for date, text in rows:
            comments = [
                {"comment_id": f"c{n}", "user_id": f"user{n}", "created_utc": date, "body": body}
                for n, body in enumerate(rng.choices(stock, k=COMMENTS))
            ]
            submission = {"user_id": subject, "target": True, "created_utc": date, "body": text}
            threads.append({"submission": submission, "comments": comments})
        (folder / f"{subject}.json").write_text(json.dumps(threads), "utf-8")


FORMATS = {
    "xml": write_xml,
    "chunks": lambda folder, people: write_xml(folder, people, chunks=10),
    "jsonl.gz": write_jsonl,
    "csv": write_csv,
    "threads": write_threads,
    "parquet": write_parquet,
    "frame": write_parquet,
    "dicts": write_parquet,
}


def step(corpus: Corpus) -> float:
    start = time.perf_counter()
    for number in range(corpus.rounds):
        corpus.round(number)
    return time.perf_counter() - start


def source(name: str, folder: Path) -> object:
    """What `read_corpus` is handed. Loading rows is not timed, but counts in the peak memory."""
    if name in ("frame", "dicts"):
        import pandas as pd

        frame = pd.read_parquet(folder / "a.parquet")
        return frame if name == "frame" else frame.to_dict("records")
    return [folder / "a.parquet" if name == "parquet" else folder]


def measure(name: str, folder: Path) -> str:
    given = source(name, folder)
    start = time.process_time()
    corpus = read_corpus(given)
    seconds = time.process_time() - start
    unit = 1 if sys.platform == "darwin" else 1024
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit / 1e6
    writings = sum(map(len, corpus.histories.values()))
    line = f"{writings:>11,}{seconds:>8.1f}{peak:>9.0f}{step(corpus):>14.2f}"
    if corpus.round(0)[0].thread:
        line += f"  ({step(corpus.without_threads()):.2f} without the threads)"
    return line


def write(name: str, folder: Path, count: int) -> None:
    FORMATS[name](folder, histories(count))


def apart(work: Callable[..., object], *arguments: object) -> object:
    """In a new process, so that each peak of memory is one format's alone."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(work, *arguments).result()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("formats", nargs="*", default=list(FORMATS), help=", ".join(FORMATS))
    parser.add_argument("--writings", type=int, default=2_000_000)
    parser.add_argument("--threads", type=int, default=20_000, help=f"of {COMMENTS} comments each")
    options = parser.parse_args()
    print(f"{'format':<9}{'files MB':>9}{'writings':>11}{'CPU s':>8}{'peak MB':>9}  all rounds s")
    for name in options.formats:
        with tempfile.TemporaryDirectory() as temporary:
            folder = Path(temporary)
            count = options.threads if name == "threads" else options.writings
            apart(write, name, folder, count)
            size = sum(file.stat().st_size for file in folder.rglob("*")) / 1e6
            print(f"{name:<9}{size:>9.0f}{apart(measure, name, folder)}", flush=True)


if __name__ == "__main__":
    main()
