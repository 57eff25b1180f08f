import shutil

import pytest

from erisk_client.corpus.read import read_corpus, read_labels
from erisk_client.errors import InputError
from erisk_client.formats.threads import from_thread
from tests.corpus.writers import LABELS, TEXTS, WRITERS, put, put_labels, texts_of, xml

FLIPPED = {subject: 1 - label for subject, label in LABELS.items()}


def prefixed(**years):
    return {f"{year}:{s}": value for year, values in years.items() for s, value in values.items()}


def unlabelled(folder):
    (xml(folder, TEXTS, LABELS) / "risk_golden_truth.txt").unlink()
    return folder


@pytest.mark.parametrize(
    "content",
    [
        "a 1\nb 0\n",
        "\ufeff\r\n  a\t\t1  \r\n\r\nb   0",
        "subject,label\na,1\n,\nb,0\n",
        "Labels, final\n\nLabel;Subject;Note\n1;a;x y\n0;b;\n",
        ',user_id,label\n0,"a",1.0\n1,"b",0.0\n',
        "ID,Depression\na,TRUE\nb,FALSE\n",
        "# from the organisers\na,1,\nb,0,\na,1,\n",
        "a 1.000e+00\nb 0.000e+00\n",
        "subject label\na   1\nb   0\n",
        "subject,label\na,1\nsubject,label\nb,0\nTotal,1\n",
    ],
)
def test_labels_as_people_save_them(tmp_path, content):
    assert read_labels(put(tmp_path / "labels.csv", content)) == {"a": 1, "b": 0}


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("a 2\nb 0\n", "line 1: expected"),
        ("a 1\n\nb\n", "line 3: expected"),
        ("a 1\nb 0 1\n", "line 2: expected"),
        ("subject,label\na,\nb,0\n", "line 2: expected"),
        ("a 1\na 0\n", "line 2: a is labelled both"),
        ("\n", "no labels"),
    ],
)
def test_bad_labels_are_named_with_the_line(tmp_path, content, message):
    with pytest.raises(InputError, match=rf"labels\.txt.*{message}"):
        read_labels(put(tmp_path / "labels.txt", content))


@pytest.mark.parametrize("name", ["xml", "xml-chunks", "xml-pos-neg", "json-release", "jsonl"])
def test_ids_repeated_across_years_are_different_people(tmp_path, name, capsys):
    later = {subject: [("", f"Later {subject}")] for subject in TEXTS}
    WRITERS[name](tmp_path / "y2017", TEXTS, LABELS)
    WRITERS[name](tmp_path / "y2018", {**later, "new": [("", "Hi")]}, {**FLIPPED, "new": 1})
    corpus = read_corpus([tmp_path], labelled=True)
    one, two = (f"y{year}{':posts.jsonl' * (name == 'jsonl')}" for year in (2017, 2018))
    assert corpus.labels == {**prefixed(**{one: LABELS, two: FLIPPED}), "new": 1}
    assert texts_of(corpus) == {**prefixed(**{one: TEXTS, two: later}), "new": [("", "Hi")]}
    assert "4 ids repeat" in capsys.readouterr().err
    assert read_labels(tmp_path) == corpus.labels
    assert read_corpus([tmp_path / "y2018", tmp_path / "y2017"]) == corpus
    if name == "json-release":
        for writing in corpus.round(0):
            assert from_thread(writing.subject, writing.thread) == writing


def test_label_files_go_with_corpora_in_order(tmp_path):
    paths = [unlabelled(tmp_path / "a"), unlabelled(tmp_path / "b")]
    files = [put_labels(tmp_path / "1.txt", LABELS), put_labels(tmp_path / "2.txt", FLIPPED)]
    assert read_corpus(paths, files, labelled=True).labels == prefixed(a=LABELS, b=FLIPPED)
    with pytest.raises(InputError, match="subject1 could be a:subject1 or b:subject1"):
        read_corpus(paths, files[:1], labelled=True)
    full = put_labels(tmp_path / "3.txt", prefixed(a=FLIPPED, b=LABELS))
    assert read_corpus(paths, [full], labelled=True).labels == prefixed(a=FLIPPED, b=LABELS)


def test_a_corpus_with_its_own_labels_needs_no_file(tmp_path):
    paths = [WRITERS["xml-pos-neg"](tmp_path / "a", TEXTS, LABELS), unlabelled(tmp_path / "b")]
    file = put_labels(tmp_path / "1.txt", FLIPPED)
    assert read_corpus(paths, [file], labelled=True).labels == prefixed(a=LABELS, b=FLIPPED)


def test_two_label_files_that_disagree_need_a_choice(tmp_path, capsys):
    xml(tmp_path / "a", TEXTS, LABELS)
    xml(tmp_path / "b", TEXTS, LABELS)
    other = put_labels(tmp_path / "b" / "labels_v2.txt", FLIPPED)
    with pytest.raises(InputError, match=r"labels_v2\.txt.*disagree.*--labels"):
        read_corpus([tmp_path], labelled=True)
    assert len(read_corpus([tmp_path]).histories) == 8
    assert "Going on without labels" in capsys.readouterr().err
    assert read_corpus([tmp_path], [other], labelled=True).labels == prefixed(a=LABELS, b=FLIPPED)


def test_a_broken_label_file_is_not_passed_over_for_another(tmp_path):
    put(xml(tmp_path, TEXTS, LABELS) / "labels.txt", "subject1 1\nsubject2 ?\n")
    with pytest.raises(InputError, match=r"labels\.txt, line 2"):
        read_corpus([tmp_path], labelled=True)


def test_a_release_with_clutter(tmp_path, capsys):
    release = xml(tmp_path / "release", TEXTS, LABELS, truth="scripts/golden_truth.txt")
    put(release / "__MACOSX" / "data" / "subject1.xml", "\0")
    put(release / "data" / "._subject1.xml", "\0")
    put(release / "about the labels.txt", "They were set by a script.")
    put(release / "counts.csv", "subject,writings\nsubject1,3\n")
    (release / "data" / "loop").symlink_to(release)
    shutil.copy(release / "data/subject1.xml", release / "data/subject1 (copy).xml")
    corpus = read_corpus([tmp_path], labelled=True)
    assert (texts_of(corpus), corpus.labels) == (TEXTS, LABELS)
    assert "counts.csv" in capsys.readouterr().err


def test_naming_the_folders_inside_a_release(tmp_path):
    assert read_corpus([xml(tmp_path / "a", TEXTS, LABELS) / "data"]).labels == LABELS
    folder = WRITERS["xml-pos-neg"](tmp_path / "b", TEXTS, LABELS)
    assert read_corpus([folder / "pos", folder / "neg"], labelled=True).labels == LABELS


def test_one_id_twice_in_a_year_is_refused(tmp_path):
    folder = WRITERS["xml-pos-neg"](tmp_path, TEXTS, LABELS)
    text = (folder / "pos/subject1.xml").read_text()
    put(folder / "pos/again.xml", text.replace("Basil", "Mint"))
    with pytest.raises(InputError, match=r"subject1 is also in .*again\.xml"):
        read_corpus([folder])
    (folder / "pos/again.xml").unlink()
    put(folder / "neg/subject1.xml", text)
    with pytest.raises(InputError, match=r"pos/subject1\.xml and .*neg/subject1\.xml disagree"):
        read_corpus([folder], labelled=True)
    assert read_corpus([folder]).labels == {}


def test_a_label_column_is_read(tmp_path):
    path = put(tmp_path / "labelled.csv", "subject,text,label\na,x,1\na,y,\nb,z,0\n")
    assert read_corpus([tmp_path], labelled=True).labels == read_labels(path) == {"a": 1, "b": 0}


def test_a_bad_label_column_stops_only_those_who_need_it(tmp_path):
    path = put(tmp_path / "a.csv", "subject,text,label\na,x,1\na,y,0\nb,z,0\n")
    with pytest.raises(InputError, match=r"a\.csv, line 3 and .*line 2 disagree about a"):
        read_corpus([path], labelled=True)
    assert read_corpus([path]).labels == {}
    given = put_labels(tmp_path / "given.txt", {"a": 0, "b": 1})
    assert read_corpus([path], [given], labelled=True).labels == {"a": 0, "b": 1}


def test_a_label_may_spell_an_accent_in_the_other_way(tmp_path):
    path = put(tmp_path / "a.csv", "subject,text\nzoe\u0308,x\n")
    assert read_corpus(path, put(tmp_path / "b.txt", "zoë 1")).labels == {"zoe\u0308": 1}


def test_mismatches_are_counted(tmp_path, capsys):
    labels = {"subject1": 1, "subject2": 0, "gone1": 1, "gone2": 0, "silent": 1}
    corpus = read_corpus([xml(tmp_path, {**TEXTS, "silent": []}, labels)])
    assert (corpus.subjects, corpus.labels) == (sorted(TEXTS), {"subject1": 1, "subject2": 0})
    said = capsys.readouterr().err
    assert "2 subjects (gone1, gone2) have a label but no writings" in said
    assert "2 subjects (subject10, subject3) have writings but no label" in said
    assert "1 subject (silent) has a file but no writings" in said
    with pytest.raises(InputError, match=r"golden_truth\.txt: .*subject10, .*no label"):
        read_corpus([tmp_path], labelled=True)


def test_training_needs_labels_of_both_classes(tmp_path):
    folder = unlabelled(tmp_path / "a")
    with pytest.raises(InputError, match="--labels"):
        read_corpus([folder], labelled=True)
    for labels, message in [(dict.fromkeys(TEXTS, 1), "both classes"), ({"x": 1}, "none of its")]:
        with pytest.raises(InputError, match=rf"given\.txt: .*{message}"):
            read_corpus([folder], [put_labels(tmp_path / "given.txt", labels)], labelled=True)
    with pytest.raises(InputError, match=r"absent\.txt: No such file"):
        read_corpus([folder], [tmp_path / "absent.txt"])
    with pytest.raises(InputError, match="named twice"):
        read_corpus([folder, folder])


def test_pan_xml_is_a_corpus(tmp_path):
    messages = "".join(
        f'<message line="{n}"><author>{a}</author><time>03:2{n}</time><text>{t}</text></message>'
        for n, (a, t) in enumerate([("seller", "Buy now"), ("buyer", "No"), ("seller", "Cheap")], 1)
    )
    conversation = f'<conversation id="c">{messages}</conversation>'
    path = put(tmp_path / "pan.xml", f"<conversations>{conversation}</conversations>")
    corpus = read_corpus([path], [put(tmp_path / "ids.txt", "seller\n")], labelled=True)
    assert corpus.labels == {"seller": 1, "buyer": 0}
    assert [w.text for w in corpus.histories["seller"]] == ["Buy now", "Cheap"]
    assert read_corpus([path], by="conversation").subjects == ["c"]


def test_a_bare_list_of_offenders_is_told_how_to_become_labels(tmp_path):
    offenders = tmp_path / "offenders.txt"
    offenders.write_bytes(b"9f8e \r\n\r\n0a1b\r\n")
    with pytest.raises(
        InputError, match=r"list of ids.*corpus labels .* --labels .*offenders\.txt"
    ):
        read_labels(offenders)
