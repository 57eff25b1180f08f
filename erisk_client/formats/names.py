"""People's names, as they are typed in different places."""

from collections.abc import Iterable
from unicodedata import category, normalize

from erisk_client.terminal import note


def exact_name(name: str) -> str:
    """Without padding, and with an accent spelt one way: it can be one character or two."""
    return normalize("NFC", name.strip())


def loose_name(name: str) -> str:
    """Also without letter case, accents, invisible characters and punctuation at its ends."""
    name = normalize("NFKD", name).casefold()
    if not name.isascii():
        name = "".join(c for c in name if category(c) != "Cf" and not "\u0300" <= c <= "\u036f")
    return " ".join(name.strip(" .,:;_-'`").split())


def report_near_names(names: Iterable[str], place: object) -> None:
    """Names can differ so little and be two people's, but more often that is a slip."""
    seen: dict[str, str] = {}
    pairs = []
    for name in names:
        other = seen.setdefault(loose_name(name), name)
        if other != name:
            pairs.append(f"'{other}' and '{name}'")
    if pairs:
        more = f", as are {len(pairs) - 3} more such pairs" if len(pairs) > 3 else ""
        note(f"{place}: {', '.join(pairs[:3])} are taken as different people{more}")
