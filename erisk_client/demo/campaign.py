"""Make a corpus, train, serve and run: what a team does before launch day, in one call."""

import secrets
from pathlib import Path

from erisk_client.campaign.live import run
from erisk_client.corpus.read import read_corpus
from erisk_client.demo.synthetic import write_halves
from erisk_client.errors import InputError
from erisk_client.evaluation.campaign import read_measures
from erisk_client.lab.practice.hosting import practice_server
from erisk_client.report.measures import decision_table
from erisk_client.report.tables import as_text, lines
from erisk_client.report.timing_tables import headline, tables_of
from erisk_client.report.timings import account
from erisk_client.store.snapshot import snapshot
from erisk_client.terminal import note
from erisk_client.training.train import train

SUBJECTS, ROUNDS = 200, 30


def fresh_folder(wanted: Path | None) -> Path:
    """The folder asked for, which must be empty, or else the first free erisk-demo, -2, …"""
    folder, number = wanted or Path("erisk-demo"), 1
    while folder.exists() and any(folder.iterdir()):
        if wanted:
            raise InputError(f"{wanted}: is not empty; give --dir a new folder")
        number += 1
        folder = Path(f"erisk-demo-{number}")
    folder.mkdir(parents=True, exist_ok=True)
    return folder


def run_demo(folder: Path) -> None:
    note(f"1/3 Inventing {SUBJECTS} synthetic subjects to train on and {SUBJECTS} to test on")
    write_halves(folder, SUBJECTS, ROUNDS)
    note("2/3 Training EarlyModel, EARLIEST and SS3")
    corpus = read_corpus([folder / "train.jsonl"], labelled=True)
    models = train(corpus, folder / "models", lineup="demo")
    with practice_server(folder / "test.jsonl") as server:
        note(f"3/3 Running {ROUNDS} rounds against the practice server at {server}")
        db, token = folder / "campaign.db", secrets.token_hex(20)
        # An empty `notify`, or the demo would message the team at ERISK_NOTIFY.
        run(models, db, server=server, token=token, notify="")


def demo_summary(folder: Path) -> str:
    """The measures and the timings of the demo's campaign."""
    db = folder / "campaign.db"
    measured = read_measures({"": db}, folder / "test-labels.txt", resamples=0)
    with snapshot(db) as campaign:
        time = account(campaign)
    decisions, stages = as_text(decision_table(measured)), as_text(tables_of(time)["stage"])
    return "\n\n".join([decisions, lines(headline(time)), stages])
