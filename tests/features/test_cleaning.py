import unicodedata
from html.entities import html5

import pytest
from hypothesis import given
from hypothesis import strategies as st

from erisk_client.features.cleaning import clean, words_of


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("It #8217;s RAINING", "its raining"),
        ("It #39;s salt amp; pepper, 1 lt;2", "its salt pepper number number"),
        ("caf #201; &amp;#233;", "café é"),
        ("see https://example.org/a?b=1 or www.example.org", "see weblink or weblink"),
        ("x-post from /r/baking and r/bread, our/their", "x post from baking and bread our their"),
        ("one\ntwo\tthree\r\n", "one two three"),
        ("1,000.50 and ٣ but mp3 and 4x4", "number and number but mp3 and 4x4"),
        ("Größe Ελληνικά 日本語 नमस्ते", "größe ελληνικά 日本語 नमस्ते"),
        ("cafe\u0301 soft\u00adhyphen", "café softhyphen"),
        ("a #9999999; b #55296; c #12345678;", "a b c number"),
        ("https://example.org" + "!" * 50_000, "weblink"),
        ("", ""),
    ],
    ids=lambda value: ascii(value[:20]),
)
def test_the_papers_steps(text, expected):
    assert clean(text) == expected


def test_symbols_are_words_on_request():
    assert clean("Why?! 🙂 $5 日本", symbols=True) == "why ? ! 🙂 $ number 日 本"


@given(st.text(st.characters(exclude_categories=())))
def test_only_letters_digits_and_single_spaces_are_left(text):
    cleaned = clean(text)
    assert cleaned == " ".join(cleaned.split())
    assert all(c == " " or unicodedata.category(c)[0] in "LMN" for c in cleaned)


@pytest.mark.parametrize("mark", ["&", " ", "&amp;", " amp;", "&#38;", "&amp;amp;"])
@pytest.mark.parametrize("name", ["eacute;", "#233;", "#xE9;", "#XE9;", "Eacute;"])
def test_an_entity_is_restored_however_it_was_escaped(mark, name):
    assert clean(f"caf{mark}{name}s") == "cafés"
    # Texts are stripped and joined before they are cleaned.
    assert clean(f"{mark}{name}clair".strip()) == "éclair"
    assert clean("one\n" + f"{mark}{name}clair".strip()) == "one éclair"


def test_every_entity_reads_as_its_character():
    for name, character in html5.items():
        if name.endswith(";"):
            expected = clean(f"a{character}b", symbols=True)
            assert clean(f"a&{name}b", symbols=True) == expected, name
            assert clean(f"a&amp;{name}b", symbols=True) == expected, name


@pytest.mark.parametrize(
    "name", ["quot", "apos", "nbsp", "hellip", "mdash", "rsquo", "ntilde", "lt", "gt", "lpar"]
)
def test_an_entity_that_lost_its_ampersand(name):
    assert clean(f"a {name};b", symbols=True) == clean(f"a{html5[name + ';']}b", symbols=True)


def test_a_word_before_a_semicolon_stays_a_word():
    prose = "I will not; it is real; check my phone; at times; it;s R amp;D; for my part;"
    assert clean(prose) == "i will not it is real check my phone at times it s r d for my part"


def test_the_first_revision_is_what_old_models_were_trained_with():
    text = "#201;clair don&apos;t It #39;s amp; &amp;#201;"
    assert words_of(text, revision=1) == ["number", "clair", "don", "apos", "t", "its", "é"]


@given(st.text(st.characters(max_codepoint=127)), st.booleans())
def test_ascii_is_cleaned_as_any_other_text(text, symbols):
    assert [*words_of(text, symbols), "é"] == words_of(f"{text} é", symbols)
