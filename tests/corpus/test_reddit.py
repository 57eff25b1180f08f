import gzip
import hmac
import json
from contextlib import closing
from itertools import count
from xml.sax.saxutils import escape

import pytest
import zstandard
from typer.testing import CliRunner

from erisk_client.cache import Cache
from erisk_client.cli.corpus import app
from erisk_client.corpus.read import read_corpus
from erisk_client.corpus.reddit import Dumps, Recipe, build_corpus
from erisk_client.corpus.reddit_api import Crawl, Session
from erisk_client.errors import InputError, NeedsPersonError, TryAgainError
from tests.corpus.reddit_stand_in import AGENT, CLIENT_ID, SECRET, StandIn

WORDS = "one two three four five six seven eight nine ten eleven twelve thirteen fourteen fifteen"
RECIPE = Recipe("knitting", ("news",), main_submissions=1, general_submissions=7)
OPTIONS = ["r/Knitting", "--general=news", "--main-submissions=1", "--general-submissions=7"]
POSITIVES = ["Opener", "Top", "Replier", "Deep", "Folded", "Crossover"]
CONTROLS = ["Control", "Prolific"]
MENTIONS = "Ask u/Top, /u/Deep or https://www.reddit.com/user/Folded & see menu/lunch"


def world():
    posts, numbers = [], count(1)

    def add(author, subreddit, **fields):
        n = next(numbers)
        base = {"id": f"x{n}", "created_utc": 1_600_000_000 + n, "score": 1}
        posts.append({**base, "author": author, "subreddit": subreddit, **fields})
        return f"x{n}"

    def submit(author, subreddit, **fields):
        return add(author, subreddit, title="Purl", selftext=WORDS, **fields)

    def reply(author, subreddit, body=WORDS, link="z", parent=None):
        parent = f"t1_{parent}" if parent else f"t3_{link}"
        return add(author, subreddit, body=body, link_id=f"t3_{link}", parent_id=parent)

    submit("Top", "Knitting", score=99)
    submit("Unchosen", "Knitting")
    submit("Crossover", "Knitting")
    thread = submit("Opener", "Knitting")
    first = reply("Replier", "Knitting", link=thread)
    second = reply("AutoModerator", "Knitting", link=thread, parent=first)
    reply("Deep", "Knitting", link=thread, parent=second)
    reply("Helper", "Knitting", "*^I ^am ^a ^bot*", link=thread)
    for _ in range(120):
        reply("[deleted]", "Knitting", link=thread)
    reply("Folded", "Knitting", link=thread)
    submit("Older", "news")
    for author in ("Control", "Prolific", "Crossover", "Few", "Terse", "Opener", "Banned"):
        submit(author, "news")
    others = ["Unchosen", "Older", "AutoModerator", "Helper", "Terse", "Few"]
    for author in POSITIVES + CONTROLS + others:
        for n in range({"Prolific": 230, "Few": 29}.get(author, 31)):
            reply(author, "baking", "Yes." if author == "Terse" else f"{WORDS} {n}")
    for body in ("[removed]", "[deleted]", "[ Removed by moderator ]", "Beep, this is a bot."):
        reply("Control", "baking", body)
    reply("Control", "copypasta")
    reply("Control", "baking", MENTIONS)
    return posts


POSTS = world()


def pseudonym(name):
    return "subject_" + hmac.new(b"pepper", name.lower().encode(), "sha256").hexdigest()[:16]


def check(corpus):
    expected = {pseudonym(name): int(name in POSITIVES) for name in POSITIVES + CONTROLS}
    assert corpus.labels == expected
    numbered = [f"{WORDS} {n}" for n in range(230)]
    assert [w.text for w in corpus.histories[pseudonym("Top")]] == numbered[:31]
    assert [w.text for w in corpus.histories[pseudonym("Prolific")]] == [WORDS, *numbered]
    assert [w.text for w in corpus.histories[pseudonym("Control")]] == [
        WORDS,
        *numbered[:31],
        "Ask usermention, usermention or usermention & see menu/lunch",
    ]


def dump_lines(posts):
    """As old dumps have them: text escaped, and the time as a string."""
    rows = ({**post, "created_utc": str(post["created_utc"])} for post in reversed(posts))
    return escape("".join(json.dumps(row) + "\n" for row in rows)).encode()


def long_window(data):
    parameters = zstandard.ZstdCompressionParameters(window_log=31)
    packer = zstandard.ZstdCompressor(compression_params=parameters).compressobj()
    return packer.compress(data) + packer.flush()


@pytest.fixture
def dumps(tmp_path):
    folder = tmp_path / "dumps"
    folder.mkdir()
    comments = dump_lines([post for post in POSTS if "body" in post])
    (folder / "RC.zst").write_bytes(long_window(comments[:999]) + long_window(comments[999:]))
    (folder / "RS.jsonl.gz").write_bytes(
        gzip.compress(dump_lines([p for p in POSTS if "title" in p]))
    )
    (folder / "overlap.ndjson").write_bytes(dump_lines(POSTS[:200]))
    return folder


@pytest.fixture(autouse=True)
def salt(monkeypatch):
    monkeypatch.setenv("ERISK_REDDIT_SALT", "pepper")


@pytest.fixture
def reddit(monkeypatch):
    monkeypatch.setenv("REDDIT_CLIENT_ID", CLIENT_ID)
    monkeypatch.setenv("REDDIT_CLIENT_SECRET", SECRET)
    monkeypatch.setenv("REDDIT_USER_AGENT", AGENT)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setenv("ERISK_RETRY_WAIT", "1")
    monkeypatch.setenv("ERISK_PATIENCE", "100")
    with StandIn(POSTS) as server:
        server.suspended = {"banned"}
        yield server
        server.shutdown()


def erisk(*arguments, **env):
    return CliRunner().invoke(
        app, ["reddit", *OPTIONS, *map(str, arguments)], env=env, catch_exceptions=False
    )


def fetch(server, out, secret=SECRET):
    return erisk(
        *("--api", "--api-url", server.url, "--auth-url", server.url, "--out", out),
        REDDIT_CLIENT_SECRET=secret,
    )


def session(server):
    return Session(server.url, server.url, server.sleep, lambda: server.now)


def crawl(server, folder, recipe=RECIPE):
    with closing(session(server)) as opened:
        return build_corpus(Crawl(opened, Cache(folder / "pages")), recipe)


def test_dumps_and_the_api_give_the_corpus_of_the_recipe(tmp_path, dumps, reddit):
    out = tmp_path / "out"
    said = erisk("--dump", dumps, "--out", out / "a.jsonl").output
    said += fetch(reddit, out / "b.jsonl").output
    check(read_corpus([out / "a.jsonl"], labelled=True))
    assert (out / "a.jsonl").read_bytes() == (out / "b.jsonl").read_bytes()
    assert len(list(out.iterdir())) == 4
    everything = (said + "".join(path.read_text() for path in out.iterdir())).lower()
    for private in ("opener", "folded", "prolific", SECRET, "token0", "pepper"):
        assert private not in everything


def test_the_main_subreddit_can_be_kept(tmp_path, dumps):
    erisk("--dump", dumps, "--out", tmp_path / "a.jsonl", "--keep-main")
    assert read_corpus([tmp_path / "a.jsonl"]).histories[pseudonym("Top")][0].title == "Purl"


def test_with_no_salt_pseudonyms_cannot_be_made_again(dumps, monkeypatch):
    monkeypatch.delenv("ERISK_REDDIT_SALT")
    one, two = (build_corpus(Dumps([dumps]), RECIPE).subjects for _ in range(2))
    assert len(one) == 8
    assert set(one).isdisjoint(two)


def test_broken_dumps_are_named(dumps, capsys):
    (dumps / "bad.jsonl").write_bytes(dump_lines(POSTS[:1]) + b'{"id": "cut\n')
    with pytest.raises(InputError, match=r"bad\.jsonl, line 2.*--skip-broken"):
        build_corpus(Dumps([dumps]), RECIPE)
    check(build_corpus(Dumps([dumps], skip_broken=True), RECIPE))
    assert "passed over 1 broken" in capsys.readouterr().err
    (dumps / "RC.zst").write_bytes((dumps / "RC.zst").read_bytes()[:-20])
    with pytest.raises(InputError, match=r"RC\.zst: the file is cut short"):
        build_corpus(Dumps([dumps], skip_broken=True), RECIPE)


def test_dumps_without_histories_say_what_is_missing(dumps):
    with pytest.raises(InputError, match=r"no positive has 31 writings.*outside r/knitting"):
        build_corpus(Dumps([dumps / "RS.jsonl.gz"]), RECIPE)
    with pytest.raises(InputError, match="no submissions in r/knitting"):
        build_corpus(Dumps([dumps / "RC.zst"]), RECIPE)


def test_the_rate_limit_is_kept_and_the_token_renewed(tmp_path, reddit):
    reddit.allowance = 3
    check(crawl(reddit, tmp_path))
    assert reddit.throttled == 0
    assert len(reddit.tokens) > 1


def test_refusals_that_pass_are_retried(tmp_path, reddit):
    faults = [(429, {}, {"Retry-After": 77}), (503, "busy"), None, (401, {})]
    reddit.fault = lambda path: faults.pop(0) if faults else None
    check(crawl(reddit, tmp_path))
    assert 77 < reddit.now < 90


@pytest.mark.parametrize(
    ("fault", "error"), [((503, "busy"), TryAgainError), ((403, "<p>blocked"), NeedsPersonError)]
)
def test_a_stopped_crawl_resumes_and_fetches_nothing_twice(tmp_path, reddit, fault, error):
    reddit.fault = lambda path: (
        fault if "/user/prolific/comments" in path and "after" in path else 0
    )
    with pytest.raises(error) as caught:
        crawl(reddit, tmp_path)
    assert "prolific" not in str(caught.value)
    assert (tmp_path / "pages").stat().st_mode & 0o077 == 0
    reddit.fault = lambda path: None
    check(crawl(reddit, tmp_path))
    assert len(reddit.served) == len(set(reddit.served))


def test_mistakes_in_setting_up_are_explained(tmp_path, reddit):
    with pytest.raises(InputError, match="set REDDIT_CLIENT_SECRET"):
        fetch(reddit, tmp_path / "a.jsonl", secret="")
    with pytest.raises(NeedsPersonError, match="HTTP 401"):
        fetch(reddit, tmp_path / "a.jsonl", secret="wrong")
    with pytest.raises(InputError, match="r/absent does not exist"):
        crawl(reddit, tmp_path, Recipe("absent", ("news",)))
    with pytest.raises(InputError, match="either --dump or --api"):
        erisk("--out", tmp_path / "a.jsonl")
    for start in ("ftp://", "http://localhost:1@"):
        with pytest.raises(InputError, match="only to https"):
            Session(reddit.url, reddit.url.replace("http://", start))
