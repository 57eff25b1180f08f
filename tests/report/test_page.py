import shlex
import shutil
import stat

import lxml.html
import numpy as np
import pytest
from PIL import Image

from erisk_client.evaluation.campaign import read_measures
from erisk_client.report.failures import SentScores, nearest_miss
from erisk_client.report.figures import rankings, trajectories
from erisk_client.store.snapshot import snapshot
from tests.report.browser import in_chromium
from tests.report.campaigns import LABELS, SCORES, write_campaign, write_labels

MARKUP = "<script>alert(1)</script><img/src=//example.invalid/x>"
WITH_LABELS = {"rankings", "thresholds"}
FIGURES = {"time-by-stage", "time-by-round", "alerts", "trajectories", "agreement", *WITH_LABELS}

pytestmark = pytest.mark.filterwarnings("error::UserWarning", "error::RuntimeWarning")


def report(cli, db, *options):
    out = db.with_suffix(".html")
    result = cli("report", "--db", db, "--out", out, *options)
    assert result.code == 0, result.err
    return out, lxml.html.parse(out)


def figures_in(page):
    return {name.removeprefix("figure-") for name in page.xpath("//figure/@id")}


def test_a_whole_report_and_its_figures(cli, db, labels, tmp_path):
    folder = tmp_path / "figures"
    out, page = report(cli, db, "--labels", labels, "--figures", folder)
    assert figures_in(page) == FIGURES == {path.stem for path in folder.iterdir()}
    assert all(path.read_bytes().startswith(b"%PDF") for path in folder.iterdir())
    assert page.xpath("//tr[td='alert on everyone']/td[6]/text()") == ["0.667"]
    assert page.xpath("//*[@id='subjects']//tr[td='ash']/td/text()") == [
        "ash",
        "positive",
        "2",
        "3",
    ]

    def listed(run, title):
        rows = f"//details[{run + 1}]/figure[starts-with(h3, '{title}')]//tbody/tr"
        return [row.xpath("td/text()")[:3] for row in page.xpath(rows)]

    assert listed(0, "Missed positives: 1") == [["birch", "2", "0.4000"]]
    assert listed(0, "False alerts: 1") == [["cedar", "1", "0.8000"]]
    assert listed(1, "False alerts") == []
    assert listed(1, "Latest hits: 1") == [["ash", "2", "0.9500"]]
    assert "marigold" not in out.read_text("utf-8")
    assert all(url.startswith(("data:", "#")) for url in page.xpath("//@src | //@srcset | //@href"))
    assert stat.S_IMODE(out.stat().st_mode) == 0o600


@pytest.mark.skipif(not shutil.which("chromium"), reason="Chromium is not installed")
def test_in_a_browser_with_markup_in_names_and_posts(cli, tmp_path):
    def rename(subjects):
        return {f"{name}{MARKUP}": value for name, value in subjects.items()}

    scores, names = [rename(each) for each in SCORES], (MARKUP, "w" * 200)
    db = write_campaign(tmp_path / "c.db", scores, names=names, incidents=[(1, 0, "resend")])
    labels = write_labels(tmp_path / "labels.txt", rename(LABELS))
    out, _ = report(cli, db, "--labels", labels, "--with-posts")
    wide, narrow = in_chromium(out, widths=(1100, 360))
    for seen in (wide, narrow):
        assert seen["scripts"] == 0
        assert seen["overflow"] == 0
        assert len(seen["pictures"]) == len(FIGURES)
        assert f"Synthetic marigold note 1 by ash{MARKUP}" in seen["text"]
    # Each figure is drawn again for a phone, rather than shrunk.
    assert all(a > 2 * b > 0 for a, b in zip(wide["pictures"], narrow["pictures"], strict=True))


@pytest.mark.usefixtures("no_drawing")
def test_failures_come_with_commands_that_work_and_incidents_are_listed(cli, tmp_path):
    labels = {"-ash": 1, "o'birch;$(x)": 1, "cedar": 0}
    scores = [{"-ash": 0.8, "o'birch;$(x)": 0.3, "cedar": 0.1}, {}, {"cedar": 0.95}]
    incidents = [(1, None, "gap"), (2, 1, "resend")]
    db = write_campaign(tmp_path / "my campaign.db", scores, incidents=incidents)
    _, page = report(cli, db, "--labels", write_labels(tmp_path / "l", labels), "--with-posts")
    rows = page.xpath("//details//tbody/tr")
    assert len(rows) == 6
    for row in rows:
        subject, number, score, command, post = row.xpath("td/text()")
        _, name, *arguments = shlex.split(command)
        why = cli(name, "--json", *arguments).json
        assert (why["subject"], why["round"], why["score"]) == (subject, int(number), float(score))
        assert post == why["writings"][-1]["text"]

    assert "1 missed round or answer, 1 resend" in page.xpath("//p[@class='notice']")[0].text
    assert page.xpath("//td[@class='detail']/text()") == [
        "Synthetic gap in round 1.",
        "Synthetic resend in round 2.",
    ]
    assert "missed round 1" in page.xpath("//*[@id='results']")[0].text_content()


def test_a_miss_is_shown_in_a_round_in_which_the_policy_could_alert():
    scores = np.array([[0.9, 0.9], [0.3, 0.2], [0.4, 0.1]])
    could_alert = np.array([[False, False], [True, False], [True, False]])
    sent = SentScores(scores, could_alert, 0.5)
    assert (nearest_miss(sent, 0), nearest_miss(sent, 1)) == (2, 0)


def test_a_threshold_that_any_score_passes_stretches_no_axis(cli, tmp_path):
    db = write_campaign(tmp_path / "c.db", thresholds=(-1e30, 0.9))
    with snapshot(db) as campaign:
        figure = trajectories(campaign, None).draw()
    for axes in figure.axes:
        assert axes.get_ylim() == pytest.approx((0.1, 0.95), abs=0.1)
    text = cli("explain", "ash", "--db", db).out
    assert "alerts on any score" in text
    assert "0000000000" not in text


def test_the_ranking_plot_puts_high_scores_on_the_right(tmp_path):
    db = write_campaign(tmp_path / "c.db", [{f"s{n}": n / 100 for n in range(20)}])
    measured = read_measures({"": db}, {f"s{n}": int(n >= 16) for n in range(20)}, resamples=0)
    (tmp_path / "plot.png").write_bytes(rankings(measured).render("png"))
    pixels = np.asarray(Image.open(tmp_path / "plot.png").convert("RGB"))
    blue, pale = (
        np.flatnonzero((pixels == c).all(-1).any(0)) for c in ([0, 114, 178], [230, 234, 238])
    )
    assert len(blue) / (blue.max() - pale.min()) == pytest.approx(0.2, abs=0.03)
    assert blue.min() > np.median(pale)


def test_one_round_with_no_alerts_and_no_labels(cli, tmp_path):
    out, page = report(cli, write_campaign(tmp_path / "c.db", [{"ash": 0.0, "birch": 0.0}]))
    assert figures_in(page) == FIGURES - WITH_LABELS
    assert "No run has alerted." in out.read_text("utf-8")


def test_no_rounds_yet_and_only_an_earlier_report_is_replaced(cli, empty_db, labels):
    out, page = report(cli, empty_db, "--labels", labels)
    assert figures_in(page) == set()
    assert "stopped: http 403" in out.read_text("utf-8")
    report(cli, empty_db)
    out.write_text("my notes")
    assert "--force" in cli("report", "--db", empty_db, "--out", out).error
    assert out.read_text() == "my notes"
    report(cli, empty_db, "--force")
    assert "does not exist" in cli("report", "--db", empty_db, "--out", out / "a/b.html").error
