"""From raw logs to a collection."""

import csv
import json
import re
from datetime import datetime, timedelta
from itertools import pairwise

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from erisk_client.formats.xml import read_conversations
from erisk_client.pan.build import Pseudonyms
from erisk_client.pan.logs import ChatLog, LoggedMessage, cut

START = datetime(2024, 1, 13, 23, 40)
SAID = [
    (START, "Ann", "Bob: the kettle is here"),
    (START + timedelta(minutes=25), "bob", "write to bob.b+x@example.org ann"),
    (START + timedelta(minutes=51), "Ann", "annual sale <today> & bobbins"),
]
BUILT = [
    [("Ann", "23:40", "{bob}: the kettle is here"), ("bob", "00:05", "write to <email/> {Ann}")],
    [("Ann", "00:31", "annual sale <today> & bobbins")],
]


@pytest.fixture
def build(erisk, tmp_path):
    """The conversations, with each id turned back into its nickname, in braces within a text."""

    def run(content, *options, name="room.log", fails=False):
        log, out, names = tmp_path / name, tmp_path / "out.xml", tmp_path / "names.csv"
        log.write_bytes(content.encode())
        arguments = log, "--out", out, "--names", names, *options, "--json"
        run.shown = erisk("pan", "build", *arguments, fails=fails)
        if fails:
            return run.shown
        who = dict(csv.reader(names.read_text("utf-8").splitlines()))
        return [
            [
                (
                    who[m.author],
                    m.time,
                    re.sub(r"[0-9a-f]{32}", lambda i: f"{{{who[i[0]]}}}", m.text),
                )
                for m in conversation.messages
            ]
            for conversation in read_conversations(out)
        ]

    return run


def lines(layout, said=SAID):
    return "".join(layout.format(t=t, n=n, x=x) + "\n" for t, n, x in said)


@pytest.mark.parametrize(
    "content",
    [
        lines("[{t}] <{n}> {x}"),
        lines("{t:%H:%M} <@{n}> {x}\n{t:%H:%M} -!- cat has joined #kettles: hello"),
        lines("{t}\t{n}\t{x}\n{t}\t-->\tcat has joined"),
        lines("{t:%Y-%m-%dT%H:%M:%S}Z {n}: {x}"),
        lines("[{t:%H:%M}] {n}: {x}\n[{t:%H:%M}] cat has left the room, and said: bye"),
        lines("{t:%d/%m/%Y, %H:%M} - {n}: {x}"),
        lines("{t:%d/%m/%Y,\xa0%H:%M}\xa0- {n}: {x}").replace("- bob", "– bob"),
        lines("\u200e[{t:%m/%d/%y, %I:%M:%S\u202f%p}] {n}: {x}"),
        lines("({t:%I:%M:%S %p}) {n}: {x}"),
        lines("[{t:%I:%M %p}, {t:%m/%d/%Y}] {n}: {x}"),
        lines("{t:%b %d %H:%M:%S} <{n}>\t{x}"),
        lines("{n} ({t:%m/%d/%y %I:%M:%S %p}): {x}"),
        "\ufeffKettle room\r\n\r\n" + lines("  [{t}] <{n}> {x} \r\n\r"),
        "Export\n\nTimestamp;Nick;Message\n" + lines("{t};{n};{x}\n;;", SAID[::-1]),
        lines("{t:%d/%m/%y, %I:%M %p} - {n}: {x}").replace("PM", "p. m.").replace("AM", "a.\xa0m."),
        lines("[{t:%d/%m/%Y, %I:%M:%S %p}] ~\u202f{n}: {x}"),
        "ID,NAME,TIME,TEXT\n" + lines('7,{n},[{t:%I:%M:%S %p}],"{x}"'),
        "name,date,time,text\n" + lines('{n},[{t:%d/%m/%Y}],[{t:%H:%M:%S}],"{x}"'),
        "name,time,text,body\n" + lines('{n},({t}),,"{x}"'),
        "date,time,author,text\n" + lines('{t:%d.%m.%Y},{t:%H:%M},{n},"{x}"'),
    ],
)
def test_layouts_build_alike(build, content):
    assert build(content) == BUILT


def test_json_lines_with_channels(build):
    rows = [
        {"ts": (t - datetime(1970, 1, 1)).total_seconds(), "user": n, "text": x, "room": room}
        for t, n, x in SAID
        for room in "ab"
    ]
    assert build("\n".join(map(json.dumps, rows)), name="log.jsonl") == BUILT * 2


@pytest.mark.parametrize("notice", ["Day changed", "Log opened"])
def test_lines_that_continue_a_message_and_days_that_change(build, notice):
    log = f"10:00 <ann> one\ntwo\n--- {notice} Mon Jan 15 2024\n10:01 <ann> three\n10:00 <x> y"
    assert build(log) == [
        [("ann", "10:00", "one\ntwo")],
        [("ann", "10:01", "three"), ("x", "10:00", "y")],
    ]


def test_a_name_may_start_with_a_mark(build):
    log = "[09:00] *Star*: one\n[09:01] * Star waves: two\n[09:02] -Dash: three\n"
    assert build(log) == [[("*Star*", "09:00", "one"), ("'-Dash", "09:02", "three")]]


def test_stray_quotes_in_a_table_are_settled_by_an_option(build):
    log = 'time\tauthor\ttext\n09:00\tann\t"one\n09:01\tbob\ttwo"\n'
    assert "--unquoted" in build(log, fails=True)
    assert build(log, "--unquoted") == [[("ann", "09:00", '"one'), ("bob", "09:01", 'two"')]]


def test_any_name_is_an_author_and_a_typed_time_is_text(build, erisk):
    log = (
        "14/02/2024, 09:00 - +1 555 0100: is the stall open\n"
        "14/02/2024, 09:01 - The Man Who Sells The Blue Kettles: hours are\n"
        "08:00 open\n13:00 closed: lunch\n[15:00] back: maybe\n"
        '14/02/2024, 09:02 - Dora changed the subject to "kettles: sale"\n'
        '14/02/2024, 09:03 - Dora "Red": thanks\n'
    )
    assert build(log) == [
        [
            ("'+1 555 0100", "09:00", "is the stall open"),
            (
                "The Man Who Sells The Blue Kettles",
                "09:01",
                "hours are\n08:00 open\n13:00 closed: lunch\n[15:00] back: maybe",
            ),
            ('Dora "Red"', "09:03", "thanks"),
        ]
    ]
    assert "line 4, 5, 6: looks like a message" in erisk.notes


@pytest.mark.parametrize("day", ["", "2024-02-14 "])
def test_a_message_with_no_time_keeps_its_place(build, day):
    table = f"time,author,text\n,a,zero\n{day}09:00,b,one\n,a,two\n{day}11:00,b,three\n"
    assert build(table, name="log.csv") == [
        [("a", "09:00", "zero"), ("b", "09:00", "one"), ("a", "09:00", "two")],
        [("b", "11:00", "three")],
    ]


def test_conversations_of_over_150_messages_are_dropped(build):
    built = build("10:00 <ann> hi\n" * 150 + "12:00 <bob> hi\n" * 151)
    assert list(map(len, built)) == [150]
    assert (build.shown["conversations_too_long"], build.shown["authors"]) == (1, 1)


def test_an_unclear_date_matters_only_if_it_moves_a_cut(build):
    log = "01/02/2024 23:55 <ann> a\n02/02/2024 00:05 <bob> b\n"
    assert "--day-first" in build(log, fails=True)
    assert len(build(log, "--day-first")) == 1
    assert len(build(log, "--month-first", "--force")) == 2
    assert len(build(log.replace("00:05", "09:05"), "--force")) == 2


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("a.log", "\njust prose\n", "line 2: expected a time"),
        ("a.log", "", "no messages"),
        ("a.log", "14.02.24, 9:00 vorm. - Dora: hallo\n", "line 1: 'vorm. - Dora' could be"),
        ("a.csv", "time,author,text\n,a,b\n", "no message has a time"),
        ("a.log", "10:00 <a> b\n2024-02-31 10:00 <a> b\n", "line 2: '2024-02-31 10:00' is not"),
        ("a.csv", "time,author,text\n10:00,a,b\nsoon,a,b\n", "line 3: 'soon' is not a date"),
        ("a.csv", "time,author,text\n10:00,a,b,c\n", "line 2: 4 cells"),
        ("a.csv", 'time,author,text\n10:00,a,"b\n', "line 2: the quotes"),
        ("a.csv", "time,author,text\n10:00,,b\n", "line 2: expected a time, an author"),
        ("a.csv", "when,who\n", "no header"),
        ("a.jsonl", '{"time": "10:00"}\n', "line 1: expected"),
    ],
)
def test_a_bad_log_is_refused_and_nothing_is_written(build, tmp_path, name, content, cause):
    assert cause in build(content, name=name, fails=True)
    assert [path.name for path in tmp_path.iterdir()] == [name]


def test_files_are_private_and_kept(build, tmp_path):
    (tmp_path / "sellers.txt").write_text("ANN\n")
    log, out = lines("[{t}] <{n}> {x}"), tmp_path / "out.xml"
    build(log, "--offenders", tmp_path / "sellers.txt")
    labels = tmp_path / "out-labels.txt"
    assert labels.read_text().split() == next(read_conversations(out)).authors[:1]
    assert not re.search(r"(?i)\b(ann|bob|example)\b", out.read_text())
    assert {p.stat().st_mode & 0o077 for p in (out, labels, tmp_path / "names.csv")} == {0}
    assert "--force" in build(log, fails=True)
    assert "uses that file" in build(log, "--force", name="names.csv", fails=True)


def test_near_identical_nicknames_are_reported(build, erisk):
    build("10:00 <dora> one\n10:01 <DORA> two\n10:02 <dorian> three\n")
    assert "different people" not in erisk.notes
    build("10:00 <dora> one\n10:01 <dora_> two\n10:02 <Zoë> three\n10:03 <zoe> four\n", "--force")
    assert "'dora' and 'dora_', 'Zoë' and 'zoe' are taken as different people" in erisk.notes


def test_a_column_of_seconds_is_read_in_one_way(build):
    table = "time,author,text\n30060,b,two\n29940,a,one\n"
    assert build(table, name="log.csv") == [[("a", "08:19", "one"), ("b", "08:21", "two")]]


def test_mentions():
    names = Pseudonyms(["Zoë Lee", "[max]_2", "I", "小明", "ZOË LEE"], b"")
    zoe, max_, _, ming = names.nicknames
    assert names.scrub("zoe\u0308 lee, ZOË's, @[max]_2") == f"{zoe}, {zoe}'s, @[{max_}"
    assert names.scrub("I saw 小明了 at max speed") == f"I saw {ming}了 at max speed"
    assert names.scrub("Ｌｅｅ") == zoe
    assert names.scrub("(zoë@mail.example.org).") == "(<email/>)."


@settings(max_examples=50)
@given(st.lists(st.sampled_from([0, 60, 1499, 1500, 1501, 9000]), max_size=20), st.booleans())
def test_cuts_fall_at_the_silences_and_nowhere_else(gaps, dated):
    times = [START + timedelta(seconds=sum(gaps[:n])) for n in range(len(gaps) + 1)]
    entries = [
        LoggedMessage(n, str(t if dated else t.time()), "a", "") for n, t in enumerate(times)
    ]
    stretches = cut(ChatLog(None, entries, in_order=True), 1500, None)
    bounds = [0, *(n for n, gap in enumerate(gaps, 1) if gap > 1500), len(times)]
    assert [[entry.line for _, entry in stretch] for stretch in stretches] == [
        list(range(*pair)) for pair in pairwise(bounds)
    ]
