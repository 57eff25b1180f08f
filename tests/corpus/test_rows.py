"""Rows lose no text, go to the right person, and come in the right order."""

import csv
import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from erisk_client import time_of
from erisk_client.corpus.read import read_corpus, read_labels
from erisk_client.corpus.write import write_corpus
from erisk_client.data.corpus import Corpus
from erisk_client.data.writing import Writing
from erisk_client.errors import InputError
from tests.corpus.writers import individual, put, released_thread, served_thread


def texts(*paths, **choices):
    histories = read_corpus(paths, **choices).histories
    return {subject: [w.text for w in history] for subject, history in histories.items()}


@pytest.fixture(params=["a.csv", "a.jsonl", "a.json", "a.parquet"])
def saved(request, tmp_path):
    """saved(table): the same rows, given as CSV, in each format."""

    def save(table):
        rows = list(csv.DictReader(table.splitlines()))
        if request.param == "a.parquet":
            pytest.importorskip("pandas").DataFrame(rows).to_parquet(tmp_path / request.param)
            return tmp_path / request.param
        lines = "\n".join(map(json.dumps, rows))
        content = {"a.csv": table, "a.jsonl": lines, "a.json": json.dumps(rows)}
        return put(tmp_path / request.param, content[request.param])

    return save


@pytest.mark.parametrize("columns", ["selftext,body", "text,body", "Body,Content"])
def test_every_text_column_is_read(saved, columns):
    table = f"author,{columns}\ns,leeks,\ns,,beans\ns,peas,peas\ns,[removed],kale\ns,mint,sage\n"
    *single, both = texts(saved(table))["s"]
    assert (single, sorted(both.split())) == (["leeks", "beans", "peas", "kale"], ["mint", "sage"])


@pytest.mark.parametrize("person", ["user", "From", "author_id"])
def test_a_topic_is_not_taken_for_a_person(saved, person):
    path = saved(f"{person},Subject,body\ndora,Leeks,one\neli,Leeks,two\n")
    with pytest.raises(InputError, match=f"'Subject' or in '{person}'; pass --by Subject or --by"):
        texts(path)
    assert texts(path, by=person) == {"dora": ["one"], "eli": ["two"]}
    assert texts(path, by="subject") == {"Leeks": ["one", "two"]}
    assert texts(saved("subject_id,Subject,body\ndora,Leeks,one\n")) == {"dora": ["one"]}
    assert texts(saved("user,subject,body\ndora,dora,one\n")) == {"dora": ["one"]}


def test_by_names_any_column_and_a_slip_is_refused(saved):
    path = saved("user,Plot no.,text\ndora,7,one\neli,7,two\n")
    assert texts(path, by="plot_no") == {"7": ["one", "two"]}
    assert list(texts(path, by="conversation")) == ["dora", "eli"]
    with pytest.raises(InputError, match="plot_on"):
        texts(path, by="plot_on")


def test_deleted_accounts_are_not_one_person(saved, capsys):
    path = saved("author,body,label\n[deleted],one,0\n[deleted],two,1\ndora,three,1\n")
    assert read_corpus([path]).labels == {"dora": 1}
    assert "passed over 2 rows by [deleted]" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("columns", "cells"),
    [
        ("created", ["1600000000000000000", "1600000001000000", "1600000002000"]),
        ("date", ["2024-01-02T10:00+02:00", "2024-01-02 09:00", "2024-01-02T05:00-05:00"]),
        ("number", ["0.00", "2.00", "1.2E+01"]),
        ("date", ['"45292,25"', '"45292,5"', "45293"]),
        ("date", ["1-12-2023", "13-1-2024", "2-11-2024"]),
        ("date,time", ["45292,0.25", "45292,09:00", "45292,0.5"]),
        ("time", ["20000", "31000", "61000"]),
        ("time", ["9000000", "12345678", "20240101"]),
        ("date", ["45290.5", "2024-01-01 06:00", "45292.75"]),
        ("date,time", ["2024-01-01,50000", "2024-01-02,40000", "2024-01-03,31000"]),
        ("created_utc", ["999999999", "1600000000.0", "1600000001"]),
        ("date", ["12/30/2023 9:00", "12/30/2023 10:00", "1/2/2024 8:00"]),
        ("date", ["Mon 14/02/2022", "Wed 02/03/2022", "Fri 18/03/2022"]),
        ("date,time", ["2024-01-02,9:00 AM", "2024-01-02,1:00 PM", "2024-01-02,2:00 PM"]),
        ("date,created_utc", ["2020-01-01,", ",1600000000", "2021-01-01,None"]),
        ("number,date", ["2,2024-01-03", "9.0,soon", "10,2024-01-01"]),
        ("number,date", ["1,2024-01-01", "1,2024-01-02", "1,2024-01-03"]),
    ],
)
@pytest.mark.parametrize("order", [(0, 1, 2), (2, 1, 0), (1, 2, 0)])
def test_rows_go_by_number_and_else_by_date(saved, columns, cells, order):
    rows = "".join(f"s,{'abc'[position]},{cells[position]}\n" for position in order)
    assert texts(saved(f"subject,text,{columns}\n{rows}")) == {"s": ["a", "b", "c"]}


@pytest.mark.parametrize("missing", ["", "None", "NaT"])
def test_with_a_date_missing_rows_stay_as_in_the_file(saved, capsys, missing):
    table = f"subject,text,date\ns,a,2024-01-09\ns,b,{missing}\ns,c,2024-01-01\ns,d,2024-02-01\n"
    assert texts(saved(table)) == {"s": ["a", "b", "c", "d"]}
    assert "may not be oldest first" in capsys.readouterr().err


def test_unclear_dates_are_settled_by_the_rest_of_the_file_or_refused(saved):
    table = "subject,text,date\ns,b,01/02/2024\ns,a,02/01/2024\n"
    with pytest.raises(InputError, match=r"subject s: .*--day-first or --month-first"):
        texts(saved(table))
    assert texts(saved(table), day_first=True)["s"] == ["a", "b"]
    assert texts(saved(table), day_first=False)["s"] == ["b", "a"]
    with pytest.raises(InputError, match="--day-first"):
        texts(saved(table + "t,c,25/01/2024\nu,d,01/25/2024\n"))
    assert texts(saved(table + "t,c,25/01/2024\n"))["s"] == ["a", "b"]
    with pytest.raises(InputError, match="'2024-13-45' is not a date"):
        texts(saved("subject,text,date\ns,a,2024-01-02\ns,b,2024-13-45\n"))


DATES = st.sampled_from(
    ["", "2024-01-01", "2024-01-02", "01/02/2024", "02/01/2024", "25/01/24", "x"]
)


@settings(max_examples=40)
@given(st.lists(st.lists(DATES, min_size=1, max_size=4), min_size=1, max_size=2))
def test_what_is_converted_reads_back_in_the_same_order(tmp_path_factory, dates):
    histories = {
        f"s{n}": [Writing(f"s{n}", f"text {i}", date=date) for i, date in enumerate(own)]
        for n, own in enumerate(dates)
    }
    for name in ("order.jsonl", "order.csv"):
        path = tmp_path_factory.getbasetemp() / name
        write_corpus(Corpus(histories), path)
        assert read_corpus([path]) == Corpus(histories)


@pytest.mark.parametrize("name", ["round{}.json", "round_{}/writings.json"])
def test_saved_writings_are_joined_by_their_numbers(tmp_path, name):
    for number, nicks in [(2, "ab"), (10, "aa"), (9, "ba")]:
        entries = [
            {"id": n, "number": number, "nick": nick, "content": f"{number}.{n}", "date": None}
            for n, nick in enumerate(nicks)
        ]
        put(tmp_path / name.format(number), json.dumps(entries))
    expected = {"a": ["2.0", "9.1", "10.0\n10.1"], "b": ["2.1", "9.0"]}
    assert texts(tmp_path) == texts(*tmp_path.iterdir()) == expected


@pytest.mark.parametrize(("name", "separator"), [("a.tsv", "\t"), ("a.csv", ",")])
def test_stray_quotes_do_not_give_one_person_the_posts_of_others(tmp_path, name, separator):
    table = 'subject,text\ndora,one\ndora,"No more\neli,two\nfay,a 9"\n'.replace(",", separator)
    with pytest.raises(InputError, match="lines 3 to 5: these could be one row"):
        texts(put(tmp_path / name, table))
    assert list(texts(tmp_path / name, quoted=True)) == ["dora"]
    assert list(texts(tmp_path / name, quoted=False)) == ["dora", "eli", "fay"]
    settled = table.replace(f'dora{separator}"', f'"dora"{separator}"')
    assert list(texts(put(tmp_path / name, settled))) == ["dora"]
    with pytest.raises(InputError, match="line 3: the first cell has quotes"):
        texts(tmp_path / name, quoted=False)


@pytest.mark.parametrize("rows", ['dora,"No\neli,9"', 'dora,"No\nfay,so, well\neli,9"'])
def test_a_quoted_text_that_ends_like_somebodys_row_is_refused(tmp_path, rows):
    with pytest.raises(InputError, match=r"lines 2 to .*--unquoted"):
        texts(put(tmp_path / "a.csv", f"subject,text\n{rows}\neli,beans\n"))
    prose = 'subject,text\n1,"It is\n1,000"\neli,"Hi\neli, and all"\n'
    assert list(texts(put(tmp_path / "a.csv", prose))) == ["1", "eli"]


def test_the_commands_take_the_choices(shell, tmp_path):
    rows = ["subject,user,date,text,label", 'x,s,01/02/2024,"b,1', 'y,s,02/01/2024,a",1']
    path, out = put(tmp_path / "a.csv", "\n".join(rows)), tmp_path / "b.jsonl"
    shell("erisk corpus convert a.csv --out b.jsonl --by user --day-first --unquoted")
    assert texts(out) == {"s": ['a"', '"b']}
    with pytest.raises(InputError, match="Give that option to `erisk corpus labels`"):
        read_labels(path)


def test_a_release_takes_the_order_of_day_and_month_too(tmp_path):
    rows = [("01/02/2024", "", "b"), ("02/01/2024", "", "a")]
    path = put(tmp_path / "s.xml", individual("s", rows))
    assert texts(path, day_first=True) == {"s": ["a", "b"]}
    assert texts(path, day_first=False) == {"s": ["b", "a"]}


def test_xml_loses_no_bare_text_and_mixes_no_people(tmp_path):
    xml = "<INDIVIDUAL><ID>s</ID><WRITING>leeks</WRITING>{}</INDIVIDUAL>"
    assert texts(put(tmp_path / "s.xml", xml.format(""))) == {"s": ["leeks"]}
    with pytest.raises(InputError, match="a second <ID>"):
        texts(put(tmp_path / "s.xml", xml.format("<ID>t</ID>")))


def test_a_later_stray_quote_shows_that_a_tsv_has_no_quoting(tmp_path):
    path = put(tmp_path / "a.tsv", 'subject\ttext\na\t"No\nb\t9"\nc\t"Well," I said\n')
    assert texts(path) == {"a": ['"No'], "b": ['9"'], "c": ['"Well," I said']}


def test_prose_over_several_lines_is_one_text(tmp_path):
    path = put(tmp_path / "a.csv", 'subject,text\ns,"Hi,\nwell, no\nyes, fine"\ns,"It is\n1,000"\n')
    assert texts(path) == {"s": ["Hi,\nwell, no\nyes, fine", "It is\n1,000"]}


def test_names_that_differ_only_in_spelling(saved, capsys):
    found = texts(saved("subject,text\nzoë,a\nzoe\u0308,b\nZoë,c\n"))
    assert found == {"zoë": ["a", "b"], "Zoë": ["c"]}
    assert "'zoë' and 'Zoë' are taken as different" in capsys.readouterr().err


@pytest.mark.parametrize("footer", ["Total,,1", "Count:,,", "Average,,1.5"])
def test_a_last_row_of_totals_is_nobody(tmp_path, footer):
    assert texts(put(tmp_path / "a.csv", f"subject,text,n\ns,a,1\n{footer}\n")) == {"s": ["a"]}


@pytest.mark.parametrize(("name", "text"), [("Count", "???"), ("sum", "42"), ("Total", "my words")])
def test_a_last_row_with_a_text_is_somebody(tmp_path, name, text):
    table = put(tmp_path / "a.csv", f"subject,text\ns,a\n{name},{text}\n")
    assert texts(table) == {"s": ["a"], name: [text]}


def test_a_last_label_is_a_total_only_if_it_says_so(tmp_path):
    assert read_labels(put(tmp_path / "a.txt", "dora 0\nAverage 1\n")) == {"dora": 0, "Average": 1}


def times(corpus):
    return [f"{time_of(w):%d %b %H:%M}" for history in corpus.histories.values() for w in history]


@pytest.mark.parametrize(("other", "choices"), [("20/06", {}), ("06/06", {"day_first": True})])
def test_a_scorer_gets_the_month_that_the_reader_settled(saved, tmp_path, other, choices):
    rows = f"s,b,04/05/2023 07:10\ns,a,05/04/2023 22:30\nt,c,{other}/2023 12:00\n"
    path, out = saved(f"subject,text,date\n{rows}"), tmp_path / "converted.csv"
    expected = ["05 Apr 22:30", "04 May 07:10", f"{other[:2]} Jun 12:00"]
    corpus = read_corpus(path, **choices)
    assert times(corpus) == expected
    write_corpus(corpus, out)
    assert times(read_corpus(out)) == expected


def test_one_file_of_a_release_settles_the_dates_of_the_others(tmp_path):
    put(tmp_path / "xml/s.xml", individual("s", [("04/05/2023 07:10", "", "a")]))
    put(tmp_path / "xml/t.xml", individual("t", [("20/06/2023 12:00", "", "b")]))
    for subject, date in [("s", "04/05/2023 07:10"), ("t", "20/06/2023 12:00")]:
        thread = released_thread(subject, 0, date, "", "a")
        put(tmp_path / f"json/{subject}.json", json.dumps([thread]))
    assert times(read_corpus(tmp_path / "xml")) == ["04 May 07:10", "20 Jun 12:00"]
    threads = read_corpus(tmp_path / "json")
    assert times(threads) == ["04 May 07:10", "20 Jun 12:00"]
    assert threads.histories["s"][0].thread.comments[0].date == "2023-05-04 07:10:00"


def test_times_that_nothing_settles_are_not_read_in_silence(saved, capsys):
    table = "subject,text,date\ns,a,04/05/2023 07:10\n"
    assert times(read_corpus(saved(table))) == ["05 Apr 07:10"]
    assert "unless you pass --day-first" in capsys.readouterr().err
    with pytest.raises(InputError, match=r"both orders.*--day-first"):
        read_corpus(saved(table + "t,b,20/06/2023 12:00\nu,c,06/20/2023 12:00\n"))


def test_a_scorer_gets_seconds_from_a_column_of_seconds(saved):
    corpus = read_corpus(saved("subject,text,time\ns,b,72000\ns,a,36000\n"))
    assert times(corpus) == ["01 Jan 10:00", "01 Jan 20:00"]


@pytest.mark.parametrize(
    "dates",
    [
        ["04/05/2023 07:10", "04/25/2023 07:10"],
        ["14/05/2023 07:10", "06/06/2023 07:10"],
        ["04/05/2023", "20/06/2023"],
        ["45292.75", "45293", "0"],
        ["1700000000", "7"],
    ],
)
def test_dates_that_need_no_settling_keep_their_spelling(saved, dates):
    """An unfinished replay knows its corpus by them."""
    rows = "".join(f"s{n},a,{date}\n" for n, date in enumerate(dates))
    assert [w.date for w in read_corpus(saved(f"subject,text,date\n{rows}")).round(0)] == dates


@pytest.mark.parametrize(
    "table",
    [
        "user_id,target,body\ndora,TRUE,one\npasser,FALSE,two\n",
        "user_id,target,body,parent_id\ndora,1,one,\npasser,0,two,t\n",
        "user_id,target,body,comment_id\ndora,True,one,c\npasser,,two,d\n",
    ],
)
def test_bystanders_do_not_become_subjects(saved, table):
    with pytest.raises(InputError, match="the column 'target'"):
        texts(saved(table))


def test_a_target_that_marks_no_bystander_is_passed_over(saved):
    assert len(texts(saved("user_id,target,body\ndora,1,one\neli,0,two\n"))) == 2
    assert len(texts(saved("user_id,target,body,parent_id\ndora,True,one,t\n"))) == 1


def test_id_is_the_subject_only_among_a_releases_tags(saved):
    for header in ("ID,DATE,TEXT", "id,info,text"):
        assert texts(saved(f"{header}\ns,,one\ns,,two\n")) == {"s": ["one", "two"]}
    assert texts(saved("ID,user,TEXT\n7,s,one\n")) == {"s": ["one"]}
    with pytest.raises(InputError, match="subject"):
        texts(saved("id,date,text\n7,,one\n"))


@pytest.mark.parametrize("column", ["Gold label", "true_label", "ground_truth"])
def test_a_label_column_goes_by_several_names(saved, column):
    assert read_labels(saved(f"user,{column},text\ns,0,a\nt,1,b\nt,NaN,c\n")) == {"s": 0, "t": 1}


@pytest.mark.parametrize("file", ["zoë.json", "zoe\u0308.json", "subject7.json"])
@pytest.mark.parametrize("spelling", ["zoë\t", "zoe\u0308", "Zoë", ""])
def test_a_targets_post_is_read_however_it_spells_the_name(tmp_path, file, spelling):
    threads = [
        released_thread(name, 0, f"2024-01-0{n} 10:00", "", f"reply {n}")
        for n, name in enumerate(["zoë", spelling], 1)
    ]
    assert list(texts(put(tmp_path / file, json.dumps(threads))).values()) == [
        ["reply 1", "reply 2"]
    ]


def test_a_second_target_is_reported(tmp_path, capsys):
    threads = json.dumps([released_thread(name, 0, "2024-01-01", "", name) for name in "st"])
    assert texts(put(tmp_path / "s.json", threads)) == {"s": ["s", ""]}
    assert "t is marked as the target too" in capsys.readouterr().err
    with pytest.raises(InputError, match="2 authors are marked"):
        texts(put(tmp_path / "u.json", threads))


def test_a_rows_text_and_its_thread_are_both_read(tmp_path):
    comments = [{"author": "s", "body": "Rye.", "date": "2024-01-02 03:00"}]
    thread = {"id": "t", "author": "other", "body": "Which flour?", "comments": comments}
    rows = [{"subject": "s", "text": text, "thread": thread} for text in ("Rye.", "", "Oats.")]
    path = put(tmp_path / "a.jsonl", "\n".join(map(json.dumps, rows)))
    assert texts(path) == {"s": ["Rye.", "Rye.", "Rye.\nOats."]}


def test_the_servers_threads_in_json_lines_belong_to_their_targets(tmp_path):
    entries = [served_thread("s", number, "", "", f"reply {number}") for number in (1, 0)]
    path = put(tmp_path / "a.jsonl", "\n".join(map(json.dumps, entries)))
    assert texts(path) == {"s": ["reply 0", "reply 1"]}


def test_the_word_none_is_no_date_in_a_release(tmp_path):
    rows = [("2024-01-01 10:00:00", "Leeks", "one"), ("None", "Beans", "two")]
    threads = json.dumps([released_thread("s", 0, *row) for row in rows]).replace(
        "None UTC", "None"
    )
    for path in (put(tmp_path / "s.json", threads), put(tmp_path / "s.xml", individual("s", rows))):
        assert [(w.text, w.date[:4]) for w in read_corpus([path]).histories["s"]] == [
            ("one", "2024"),
            ("two", ""),
        ]
