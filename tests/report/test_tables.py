import csv
import io
import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from erisk_client.report.measures import round_list
from erisk_client.report.tables import Table, as_csv, as_latex, as_markdown, as_text, duration

COLUMNS = ["name", "f1"]
NAMES = st.text(st.sampled_from("\\{}$&#^_%~|<>[]*`\n\r\t\x1b\u202e=+-@'\",a é"), min_size=1)


def table_of(name):
    return Table("Title", COLUMNS, [{"name": name, "f1": 0.5}])


@settings(derandomize=True, deadline=None)
@given(NAMES)
def test_a_name_never_changes_a_tables_structure(name):
    text = as_text(table_of(name)).split("\n")
    assert len(text) == 4
    assert all(line.isprintable() for line in text)

    cell = as_latex(table_of(name)).splitlines()[7].removesuffix(r" & 0.500 \\")
    harmless = (
        r"\\text(backslash|asciitilde|asciicircum|less|greater|bar)\{\}|\\[&%$#_{}]|\{[][*]\}"
    )
    assert not set(re.sub(harmless, "", cell)) & set("\\{}$&#^_%~[")

    row = re.sub(r"\\.", "", as_markdown(table_of(name)).splitlines()[-1])
    assert row.count("|") == 3
    assert not set(row) & set("<>[]*`_")

    _, (field, value) = csv.reader(io.StringIO(as_csv(table_of(name)), newline=""))
    assert field.isprintable()
    if name.isprintable():
        assert field in (name, f"'{name}")
    assert not field.lstrip().startswith(tuple("=+-@"))
    assert value == "0.5"


def test_a_title_and_a_note_stay_text_too():
    table = Table("\x1b[2J <b>", COLUMNS, [], note="\x07 50% <b>")
    for written in (as_text(table), as_markdown(table), as_latex(table)):
        assert written.replace("\n", "").isprintable()
    assert "<b>" not in as_markdown(table)


def test_a_list_of_rounds():
    assert round_list([4]) == "round 4"
    assert round_list([3, 4, 5, 9]) == "rounds 3 to 5, 9"
    assert round_list([1, 3, 5, 6, 8], most=2) == "rounds 1, 3 and 3 more"


@pytest.mark.parametrize(
    ("seconds", "shown"),
    [(0, "0 ms"), (0.00123, "1.2 ms"), (0.9999, "1.00 s"), (43.2, "43.2 s"), (432_000, "120.0 h")],
)
def test_durations(seconds, shown):
    assert duration(seconds) == shown
