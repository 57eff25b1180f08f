from dataclasses import replace

import pytest

from erisk_client.campaign.rebuild import rebuild
from erisk_client.campaign.replay import replay
from erisk_client.engine.engine import Engine
from erisk_client.errors import InputError, NeedsPersonError
from erisk_client.lineup.models import Models
from erisk_client.store.snapshot import snapshot
from tests.campaign.harness import exported, filed, lab_for, rows, run_campaign


def test_the_new_model_scores_as_if_from_the_start_and_what_was_sent_stays(
    corpus, models, retrained, expected, db, tmp_path
):
    replay(corpus, retrained, tmp_path / "new.db")
    with lab_for(corpus) as (_, settings):
        run_campaign(models, settings, db, max_rounds=3)
        sent = exported(db)
        assert rebuild(db, retrained) == 3
        assert exported(db) == sent
        with pytest.raises(InputError, match="other models"):
            run_campaign(models, settings, db)
        run_campaign(retrained, settings, db)
        assert filed(settings.server) == exported(db)

    def answer(text, number, run, column):
        return [row[column] for row in rows(text) if (row["round"], row["run"]) == (number, run)]

    ours, new = exported(db), exported(tmp_path / "new.db")
    assert answer(ours, "3", "0", "score") == answer(new, "3", "0", "score")
    assert answer(ours, "3", "0", "score") != answer(expected, "3", "0", "score")
    # The new run 0 alerts on everyone who writes, but only from now on, and old alerts stay.
    wrote = {writing.subject for writing in corpus.round(3)}
    before = zip(answer(sent, "2", "0", "subject"), answer(sent, "2", "0", "decision"), strict=True)
    for (subject, alerted), now in zip(before, answer(ours, "3", "0", "decision"), strict=True):
        assert now == "1" or not (alerted == "1" or subject in wrote)
    for column in ("score", "decision"):
        assert answer(ours, "3", "1", column) == answer(expected, "3", "1", column)


def test_alerts_are_the_sent_ones_not_the_new_models_past(corpus, models, retrained, db):
    replay(corpus, retrained, db, max_rounds=2)
    rebuild(db, models)
    replay(corpus, models, db)
    assert {row["decision"] for row in rows(exported(db)) if row["run"] == "0"} == {"1"}


def test_a_failed_rebuild_changes_nothing(corpus, models, retrained, expected, db, monkeypatch):
    replay(corpus, models, db, max_rounds=2)
    step = Engine.step
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(Engine, "step", lambda e, *a: 1 / 0 if e.subjects else step(e, *a))
        rebuild(db, retrained)
    replay(corpus, models, db)
    assert exported(db) == expected


@pytest.mark.parametrize("too_few", [True, False])
def test_a_wrong_count_of_runs_is_mended_in_round_0_only(
    corpus, models, db, tmp_path, too_few, monkeypatch
):
    # The real lab does not say how many runs it expects.
    monkeypatch.setattr("erisk_client.lab.client.RUNS_HEADER", "never-sent")
    one_run = Models.save(replace(models.lineup, runs=models.runs[:1]), tmp_path / "one")
    wrong, right = (one_run, models) if too_few else (models, one_run)
    replay(corpus, right, tmp_path / "replay.db")
    with lab_for(corpus, runs=len(right.runs)) as (_, settings):
        with pytest.raises(NeedsPersonError, match="runs"):
            run_campaign(wrong, settings, db)
        rebuild(db, right)
        run_campaign(right, settings, db)
        assert filed(settings.server) == exported(tmp_path / "replay.db")
    with pytest.raises(InputError, match="as many"):
        rebuild(db, wrong)


def test_a_missing_campaign_is_not_created(models, db):
    with pytest.raises(InputError, match="no such"):
        rebuild(db, models)
    assert not db.exists()


def test_each_run_keeps_the_history_of_its_own_models(corpus, models, retrained, db):
    replay(corpus, models, db, max_rounds=1)
    for new in (models, retrained):
        rebuild(db, new)
    replay(corpus, retrained, db, max_rounds=2)
    for new in (models, retrained, models):
        rebuild(db, new)
    with snapshot(db) as campaign:
        changed, unchanged = campaign.history(0), campaign.history(1)
    assert [(each.first_round, each.last_round, each.fingerprint) for each in changed] == [
        (0, 0, models.fingerprint),
        (1, 2, retrained.fingerprint),
        (3, None, models.fingerprint),
    ]
    assert changed[1].run.policy == "threshold (threshold 0)"
    assert [(each.first_round, each.last_round) for each in unchanged] == [(0, None)]
