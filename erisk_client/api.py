"""The names of the public Python API."""

from erisk_client.campaign.live import run
from erisk_client.campaign.rebuild import rebuild
from erisk_client.campaign.replay import replay
from erisk_client.contract import check_lineup, check_policy, check_scorer
from erisk_client.corpus.read import read_corpus
from erisk_client.data.corpus import Corpus
from erisk_client.data.text import transcript
from erisk_client.data.writing import Comment, Thread, Writing
from erisk_client.demo.synthetic import synthetic_corpus
from erisk_client.errors import ContractError, EriskError, TryAgainError
from erisk_client.evaluation.api import compare, evaluate
from erisk_client.features.cleaning import clean
from erisk_client.formats.dates import time_of
from erisk_client.lab.practice.hosting import practice_server
from erisk_client.lineup.models import Models
from erisk_client.llm.asking import ask_llm, ask_llm_async
from erisk_client.model.feature import Feature, Vectors
from erisk_client.model.inputs import Batch, Examples
from erisk_client.model.part import Origin, State
from erisk_client.model.policy import Policy, Standing
from erisk_client.model.scorer import Scorer, Subject, SubjectScorer
from erisk_client.training.train import train
from erisk_client.training.tuning import Tuning, tune, tune_campaign

__all__ = [
    "Batch",
    "Comment",
    "ContractError",
    "Corpus",
    "EriskError",
    "Examples",
    "Feature",
    "Models",
    "Origin",
    "Policy",
    "Scorer",
    "Standing",
    "State",
    "Subject",
    "SubjectScorer",
    "Thread",
    "TryAgainError",
    "Tuning",
    "Vectors",
    "Writing",
    "ask_llm",
    "ask_llm_async",
    "check_lineup",
    "check_policy",
    "check_scorer",
    "clean",
    "compare",
    "evaluate",
    "practice_server",
    "read_corpus",
    "rebuild",
    "replay",
    "run",
    "synthetic_corpus",
    "time_of",
    "train",
    "transcript",
    "tune",
    "tune_campaign",
]
