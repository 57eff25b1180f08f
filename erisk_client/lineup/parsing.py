"""Reading a line-up from TOML, or from the same tables in Python."""

from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any

from msgspec import Meta

from erisk_client.errors import InputError
from erisk_client.features.cleaning import REVISION
from erisk_client.formats.toml import parse_toml
from erisk_client.lineup.candidates import Candidates, variants
from erisk_client.lineup.code import Code
from erisk_client.lineup.lineup import Lineup
from erisk_client.lineup.parts import PartsBuilder
from erisk_client.lineup.places import Places
from erisk_client.lineup.runs import parse_run
from erisk_client.lineup.settings import SettingError, as_table, convert, known_keys, split_keys

MAX_RUNS = 5
MAX_BYTES = 1 << 20

LineupLike = str | Path | Mapping[str, Any]
"""A built-in line-up's name, a TOML file, or its tables."""

_KEYS = ["context", "cleaning", "features", "scorers", "runs"]
_Revision = Annotated[int, Meta(ge=1, le=REVISION)]
_PACKAGE = Path(__file__).parents[1]
# A wheel carries the checkout's models/ inside the package.
_BUILT_IN = _PACKAGE / "lineups" if (_PACKAGE / "lineups").is_dir() else _PACKAGE.parent / "models"


def built_in_lineups() -> dict[str, Path]:
    return {path.stem: path for path in sorted(_BUILT_IN.glob("*.toml"))}


def read_lineup(lineup: LineupLike, allow_code: bool = False) -> Lineup:
    return parse_lineup(*_read(lineup, allow_code))


def read_candidates(lineup: LineupLike, allow_code: bool = False) -> Candidates:
    """Every scorer of a line-up, for tuning. They may `vary`, and its runs are not read."""
    candidates = _parse_parts(*_read(lineup, allow_code), may_vary=True)
    needed = candidates.lineup.with_parts(candidates.lineup.scorers)
    return Candidates(needed, candidates.varied)


def parse_lineup(document: Mapping[str, Any], places: Places, code: Code) -> Lineup:
    """With only the parts that its runs need."""
    with places.in_table(""):
        tables = convert("runs", known_keys(document, _KEYS).get("runs", []), list[Any])
        if not 1 <= len(tables) <= MAX_RUNS:
            raise SettingError(f"it has {len(tables)} [[runs]]; a line-up has 1 to {MAX_RUNS}")
    lineup = parse_parts(document, places, code)
    runs = []
    for number, table in enumerate(tables):
        with places.in_run(number):
            runs.append(parse_run(table, lineup))
    return lineup.with_runs(runs)


def parse_parts(document: Mapping[str, Any], places: Places, code: Code) -> Lineup:
    """All of its features and scorers, and none of its runs."""
    return _parse_parts(document, places, code, may_vary=False).lineup


def _parse_parts(
    document: Mapping[str, Any], places: Places, code: Code, may_vary: bool
) -> Candidates:
    with places.in_table(""):
        top = known_keys(document, _KEYS)
        context = convert("context", top.get("context", False), bool)
        cleaning = convert("cleaning", top.get("cleaning", REVISION), _Revision)
        builder = PartsBuilder(places, code, context, cleaning)
        groups = {group: as_table(top.get(group, {})) for group in ("features", "scorers")}
    varied = {}
    for group, tables in groups.items():
        for name, table in tables.items():
            with places.in_table(f"{group}.{name}"):
                given, fixed = split_keys(table, ["vary"])
                if not given:
                    builder.add(group, name, table)
                elif may_vary and group == "scorers":
                    for variant in variants(name, fixed, given["vary"]):
                        builder.add(group, variant.name, variant.table)
                        varied[variant.name] = variant.difference
                else:
                    raise SettingError("only scorers can vary, and only in erisk tune", "vary")
    return Candidates(builder.lineup(), varied)


def _read(lineup: LineupLike, allow_code: bool) -> tuple[Mapping[str, Any], Places, Code]:
    if isinstance(lineup, Mapping):
        return lineup, Places("the line-up"), Code(allow_code)
    names = built_in_lineups()
    path = names.get(str(lineup).lower(), Path(lineup))
    if not path.is_file():
        raise InputError(f"{lineup}: no such line-up file; built in are {', '.join(names)}")
    if path.stat().st_size > MAX_BYTES:
        raise InputError(f"{lineup}: a line-up can have at most {MAX_BYTES:,} bytes")
    try:
        text = path.read_text("utf-8-sig")
        document = parse_toml(text)
    except ValueError as error:
        raise InputError(f"{lineup}: not TOML in UTF-8: {error}") from None
    return document, Places(str(lineup), text), Code(allow_code, path.parent)
