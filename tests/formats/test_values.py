"""JSON and dates, against the standard library."""

import json
from datetime import UTC, datetime

import pytest
from hypothesis import given
from hypothesis import strategies as st

from erisk_client.errors import InputError
from erisk_client.formats import opening
from erisk_client.formats.dates import DateColumn, seconds_of
from erisk_client.formats.json_values import parse_json


@pytest.mark.parametrize(
    ("written", "text"),
    [
        (rb"C:\xyz \' \u12 \\x", r"C:\xyz \' \u12 \x"),
        (rb"\ud83d \ude00 \uD83D\uDE00 \\ud83d", "\ufffd \ufffd \U0001f600 \\ud83d"),
        (b"caf\xe9", "caf\ufffd"),
        (b"raw\t\n\0", "raw\t\n\0"),
    ],
)
def test_one_odd_text_spoils_no_other(written, text):
    assert parse_json(b'["a\\n\\u00e9", "%s", 7, NaN]' % written) == ["a\né", text, 7, None]


@given(st.text())
def test_fixing_leaves_sound_json_alone(text):
    for spelt in (json.dumps(text), json.dumps(text, ensure_ascii=False)):
        assert parse_json(f"[NaN, {spelt}]".encode()) == [None, text]


SPELLINGS = [
    "%Y-%m-%d %H:%M:%S UTC",
    "%Y-%m-%dT%H:%M:%S.000+0000",
    "%Y/%m/%d %H:%M:%S",
    "%a %d/%m/%Y %H:%M:%S",
    "%d.%m.%Y, %I:%M:%S %p",
    "%d %b %Y at %H:%M:%S",
    "%a, %d %b %Y %H:%M:%S GMT",
    "%Y%m%d%H%M%S",
]


@given(st.integers(10**9, 2 * 10**9), st.sampled_from(SPELLINGS))
def test_every_spelling_gives_the_same_time(seconds, spelling):
    date = datetime.fromtimestamp(seconds, UTC).strftime(spelling)
    assert seconds_of(date, day_first=True) == seconds
    assert seconds_of(str(seconds)) == seconds_of(f"{seconds}000") == seconds


def test_a_spreadsheets_serial_number_is_a_date():
    assert seconds_of("45292.75") == datetime(2024, 1, 1, 18, tzinfo=UTC).timestamp()


def test_a_weekday_does_not_hide_that_the_day_comes_first():
    dates = ["Wed 02/03/2022", "Mon 14/02/2022", "Fri 18/03/2022"]
    assert DateColumn(dates).order(dates) == [1, 0, 2]


@pytest.mark.parametrize("block", [1, 2, 7, 1000])
def test_lines_are_those_of_a_text_file_wherever_the_blocks_end(tmp_path, monkeypatch, block):
    monkeypatch.setattr(opening, "_BLOCK", block)
    path = tmp_path / "a.txt"
    path.write_bytes("\ufeffé\r\n\r\nlong 🌱 line\u2028\x0c\rb\n\nc".encode())
    with path.open(encoding="utf-8-sig", newline="") as file:
        assert list(opening.read_lines(path)) == list(file)
    path.write_bytes(b"a\r\nb\r\ncaf\xe9\r\nd")
    with pytest.raises(InputError, match="line 3: not UTF-8"):
        list(opening.read_lines(path))
