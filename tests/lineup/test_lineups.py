import tomllib

import pytest
import tomli_w

from erisk_client import train
from erisk_client.engine.graph import Gate, Wiring
from erisk_client.errors import InputError
from erisk_client.lineup.parse import built_in_lineups, read_candidates, read_lineup

CLEAN = """\
[features.words]
kind = "tfidf"
min_df = 2

[scorers.linear]
kind = "classifier"
feature = "words"
model = "logistic"

[[runs]]
scorer = "linear"
policy = { kind = "threshold", threshold = 0.7 }
"""


def read(tmp_path, text, **options):
    path = tmp_path / "team.toml"
    path.write_bytes(text.encode())
    return read_lineup(path, **options)


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("kind", "Kind").replace("tfidf", "TFIDF").replace("logistic", "Logistic"),
        CLEAN.replace("min_df", "min-df").replace("runs", "Runs"),
    ],
)
def test_a_file_as_people_save_it_reads_the_same(tmp_path, text):
    assert read(tmp_path, text).document() == read(tmp_path, CLEAN).document()


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("min_df", "min_fd", "line 3, features.words: unknown key 'min_fd'; did you mean 'min_df'"),
        ("[[runs]]", "[[run]]", "line 10: unknown key 'run'; did you mean 'runs'"),
        ('"tfidf"', '"tfdif"', "line 2, features.words: unknown kind 'tfdif'"),
        ("= 2", "= -2", "line 3, features.words: min_df = -2"),
        ("0.7", '"high"', "line 12, run 0: threshold = 'high'"),
        ("0.7", "70", "could never alert"),
        ("0.7", "0.7, after = 5, until = 5", "could never alert"),
        ("0.7", "nan", "threshold must be a finite number"),
        ("0.7", "0,7", "line 12"),
        ('feature = "words"', 'feature = "word"', "line 7, scorers.linear: 'word' is no Feat"),
        ('feature = "words"', "", "scorers.linear: feature is missing"),
        ('scorer = "linear"', 'scorer = "liner"', "line 11, run 0: unknown scorer 'liner'"),
        ('"threshold",', '"earliest",', "needs an earliest scorer"),
        ('"threshold",', '"learned",', "needs an aim"),
        ('"threshold",', '"history", m = 4, n = 3,', "can never be met"),
        ("scorers.linear", 'scorers."../up"', "a name has up to 64"),
        ("scorers.linear", "scorers.Words", "this name is taken"),
        ('model = "logistic"', "vary = { model = ['svm'] }", "only in erisk tune"),
        ('"classifier"', '"mine.py:Mine"', "pass --allow-code"),
        ("[[runs]]", '[scorers.a]\nkind = "ensemble"\nmembers = ["a"]\n[[runs]]', "a needs a"),
        ("[[runs]]", '[[runs]]\nscorer = "linear"\naim = "f1"\n' * 5 + "[[runs]]", "has 1 to 5"),
        ("= 2", "= " + "[" * 5000, "not TOML"),
    ],
    ids=lambda value: value[:25],
)
def test_a_mistake_is_named_with_its_place(tmp_path, old, new, message):
    with pytest.raises(InputError, match=r"team\.toml") as caught:
        read(tmp_path, CLEAN.replace(old, new))
    assert message in str(caught.value)


@pytest.mark.parametrize("name", sorted(built_in_lineups().keys() - {"search"}))
def test_built_in_lineups_survive_being_written_out(name):
    fixed = read_lineup(name).document()
    assert read_lineup(tomllib.loads(tomli_w.dumps(fixed))).document() == fixed


def test_vary_gives_every_combination(tmp_path):
    vary = "vary = { prefixes = [true, false], params.C = [1, 2, 3] }\nparams = { tol = 0.1 }"
    lineup = read_candidates(tomllib.loads(CLEAN.replace('model = "logistic"', vary))).lineup
    scorers = [lineup.parts[name] for name in lineup.scorers]
    assert [(s.prefixes, s.params) for s in scorers] == [
        (prefixes, {"tol": 0.1, "C": c}) for prefixes in (True, False) for c in (1, 2, 3)
    ]


def test_wiring_survives_being_written_out():
    judge = {"kind": "sklearn", "path": "p", "Only-If": {"Scorer": "ss3", "above": 1}}
    scorers = {"ss3": {"kind": "ss3", "context": True}, "judge": judge | {"reads": ["ss3"]}}
    lineup = read_lineup({"scorers": scorers, "runs": [{"scorer": "judge", "policy": "moving"}]})
    again = read_lineup(tomllib.loads(tomli_w.dumps(lineup.document())))
    assert again.wiring == lineup.wiring
    assert again.wiring_of("judge") == Wiring(reads=("ss3",), only_if=Gate("ss3", 1.0))
    assert again.context_of("ss3")


def test_symptoms_replace_those_of_the_lineup(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "own.toml").touch()
    lineup = read_lineup("zero-shot")
    lineup.use_symptoms(["gambling", "own.toml"])
    (table,) = [t for t in lineup.document()["features"].values() if t["kind"] == "sentences"]
    assert table["symptoms"] == ["gambling", str(tmp_path / "own.toml")]
    with pytest.raises(InputError, match='quick: has no feature of kind "sentences"'):
        train(None, "models", lineup="quick", symptoms="gambling")


def test_a_trained_models_file_is_still_found_from_another_folder(tmp_path):
    (tmp_path / "old.skops").touch()
    text = '[scorers.s]\nkind = "sklearn"\npath = "old.skops"\n[[runs]]\nscorer = "s"\naim = "f1"'
    document = read(tmp_path, text).document_in(tmp_path / "tuned")
    assert document["scorers"]["s"]["path"] == "../old.skops"


def test_a_mistake_at_the_top_has_its_line_above_an_empty_list(tmp_path):
    text = "context = 3\n" + CLEAN.replace('model = "logistic"', "reads = []")
    with pytest.raises(InputError, match="line 1: context = 3"):
        read(tmp_path, text)


def test_vary_may_be_in_any_letter_case():
    text = CLEAN.replace('model = "logistic"', "Vary = { Params.C = [1, 2] }\nPARAMS.tol = 0.1")
    lineup = read_candidates(tomllib.loads(text)).lineup
    params = [lineup.parts[name].params for name in lineup.scorers]
    assert params == [{"tol": 0.1, "C": 1}, {"tol": 0.1, "C": 2}]
