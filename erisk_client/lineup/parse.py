"""Reading a line-up from TOML, or from the same tables in Python."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, fields, replace
from graphlib import CycleError, TopologicalSorter
from itertools import product
from math import prod
from pathlib import Path
from typing import Annotated, Any, NamedTuple

from msgspec import Meta

from erisk_client.engine.graph import Gate, Run, Wiring
from erisk_client.errors import InputError
from erisk_client.features.cleaning import CLEANINGS, REVISION, Cleaning
from erisk_client.lineup.code import Code
from erisk_client.lineup.kinds import checked_settings, class_of
from erisk_client.lineup.lineup import Lineup, RunToTune
from erisk_client.lineup.settings import (
    Places,
    SettingError,
    as_table,
    convert,
    known_keys,
    parse_toml,
    pick,
    split_keys,
)
from erisk_client.model.part import Part, hooks_of, imports, inputs_of
from erisk_client.model.policy import Aim, Policy
from erisk_client.model.scorer import Scorer
from erisk_client.policies.learned import Learned
from erisk_client.policies.rules import Halting, History, Mad, Moving, Threshold
from erisk_client.policies.search import Search
from erisk_client.scorers.recurrent import Earliest

_PARAMS = "params."


@dataclass(frozen=True)
class Candidates:
    lineup: Lineup
    """It has no runs. Each of its scorers is a candidate."""
    varied: dict[str, str]
    """For each scorer that `vary` made, what sets it apart."""


class Variant(NamedTuple):
    name: str
    table: dict[str, Any]
    difference: str


def variants(name: str, table: Mapping[str, Any], vary: object) -> Iterator[Variant]:
    """The table once for each combination of the values in `vary`."""
    fixed_params, others = split_keys(table, ["params"])
    varied_params, axes = split_keys(vary, ["params"])
    for key, values in as_table(varied_params.get("params", {})).items():
        axes[_PARAMS + key] = values
    axes = convert("vary", axes, dict[str, list[Any]])
    if not 0 < prod(map(len, axes.values())) <= MAX_PARTS:
        raise SettingError(f"vary must give 1 to {MAX_PARTS:,} combinations", "vary")
    for number, values in enumerate(product(*axes.values()), 1):
        chosen = dict(zip(axes, values, strict=True))
        variant = others | fixed_params
        for key, value in chosen.items():
            if key.startswith(_PARAMS):
                params = as_table(variant.get("params", {}))
                variant["params"] = {**params, key.removeprefix(_PARAMS): value}
            else:
                variant[key] = value
        difference = ", ".join(f"{key} {value}" for key, value in chosen.items())
        yield Variant(f"{name}-{number}", variant, difference)


def split_wiring(cls: type[Part], table: Mapping[str, Any]) -> tuple[Wiring, dict[str, Any]]:
    """The wiring, and the rest of the table. A class's own setting of the same name comes first."""
    keys = {"context", "reads", "only_if"} if issubclass(cls, Scorer) else {"context"}
    keys -= {field.name for field in fields(cls)}
    given, rest = split_keys(table, keys)
    wiring = Wiring(
        context=convert("context", given.get("context"), bool | None),
        reads=convert("reads", given.get("reads", ()), tuple[str, ...]),
        only_if=_gate(cls, given["only_if"]) if "only_if" in given else None,
    )
    return wiring, rest


def _gate(cls: type[Part], table: object) -> Gate:
    if not cls.reads_history:
        raise SettingError(
            "only_if needs a scorer that reads the history, such as a SubjectScorer: "
            "this one would never see the writings that were skipped",
            "only_if",
        )
    given = known_keys(table, ["scorer", "above", "skip_alerted"])
    if ("scorer" in given) != ("above" in given):
        raise SettingError('only_if needs both, as in { scorer = "cheap", above = 0.3 }', "only_if")
    return Gate(
        scorer=convert("scorer", given.get("scorer"), str | None),
        above=convert("above", given.get("above"), float | None),
        skip_alerted=convert("skip_alerted", given.get("skip_alerted", True), bool),
    )


MAX_PARTS = 1000

_NAME = re.compile(r"[A-Za-z0-9][\w.-]{0,63}", re.ASCII)


class PartsBuilder:
    def __init__(self, places: Places, code: Code, context: bool, cleaning: int) -> None:
        self._places = places
        self._code = code
        self._context = context
        self._parts: dict[str, Part] = {
            name: Cleaning(symbols=symbols, revision=cleaning)
            for symbols, name in CLEANINGS.items()
        }
        self._wiring: dict[str, Wiring] = {}
        self._tables: dict[str, str] = {}

    def add(self, group: str, name: str, table: Mapping[str, Any]) -> None:
        if not _NAME.fullmatch(name):
            raise SettingError("a name has up to 64 letters, digits, '-', '_' and '.'")
        if name.casefold() in map(str.casefold, self._parts):
            raise SettingError("this name is taken; features and scorers share one set of names")
        if len(self._tables) == MAX_PARTS:
            raise SettingError(f"a line-up can have at most {MAX_PARTS:,} features and scorers")
        cls, rest = class_of(group, table, self._code)
        self._wiring[name], settings = split_wiring(cls, rest)
        self._parts[name] = cls(**checked_settings(cls, settings, self._code))
        self._tables[name] = f"{group}.{name}"

    def lineup(self) -> Lineup:
        """All of the parts, and no runs yet."""
        for name, table in self._tables.items():
            with self._places.in_table(table):
                self._check_inputs(name)
                hooks_of(self._parts[name]).link(self._parts)
                self._give_own_context(name)
        lineup = Lineup(
            parts=self._parts,
            runs=[],
            context=self._context,
            wiring=self._wiring,
            source=self._places.source,
            code=self._code,
        )
        return replace(lineup, parts={name: self._parts[name] for name in _in_order(lineup)})

    def _check_inputs(self, name: str) -> None:
        wiring = self._wiring[name]
        inputs = dict(inputs_of(self._parts[name])) | dict.fromkeys(wiring.reads, Scorer)
        if wiring.only_if and wiring.only_if.scorer is not None:
            inputs[wiring.only_if.scorer] = Scorer
        for wanted, base in inputs.items():
            suitable = [other for other, part in self._parts.items() if isinstance(part, base)]
            if wanted not in suitable:
                has = ", ".join(suitable) or "none"
                raise SettingError(
                    f"{wanted!r} is no {base.__name__} of this line-up, which has {has}", wanted
                )

    def _give_own_context(self, name: str) -> None:
        """A part whose `context` is not the line-up's needs a cleaning of its own texts."""
        part, wiring = self._parts[name], self._wiring[name]
        if wiring.context is None or wiring.context == self._context:
            return
        stand_ins = {}
        for wanted in inputs_of(part):
            source = self._parts[wanted]
            if isinstance(source, Cleaning):
                stand_in = f"{wanted}+{'context' if wiring.context else 'no-context'}"
                self._parts[stand_in] = replace(source)
                self._wiring[stand_in] = Wiring(context=wiring.context)
                stand_ins[wanted] = stand_in
            elif not part.reads_history and type(part) not in self._code.kinds:
                raise SettingError(f"it reads no text itself; set context on {wanted!r}", "context")
        self._wiring[name] = replace(wiring, stand_ins=stand_ins)


def _in_order(lineup: Lineup) -> list[str]:
    """The order decides the layout of stored state, so it must not depend on the file's."""
    inputs = {name: lineup.inputs_of(name) for name in lineup.parts}
    try:
        inputs_first = list(TopologicalSorter(inputs).static_order())
    except CycleError as error:
        raise InputError(f"{lineup.source}: {' needs '.join(error.args[1])}") from None
    depth: dict[str, int] = {}
    for name in inputs_first:
        depth[name] = 1 + max((depth[each] for each in inputs[name]), default=0)
    return sorted(depth, key=lambda name: (depth[name], name))


def parse_run(table: object, lineup: Lineup) -> Run:
    given = known_keys(table, ["name", "scorer", "policy", "aim"])
    if "scorer" not in given or ("policy" not in given and "aim" not in given):
        raise SettingError("a run needs a scorer, and a policy or an aim")
    scorer = pick(given["scorer"], lineup.scorers, "scorer")
    name = convert("name", given.get("name", scorer), str)
    aim = convert("aim", given["aim"], Aim) if "aim" in given else None
    if aim and "policy" not in given:
        return RunToTune(name, scorer, Threshold(), search_for(aim, scorer, lineup))

    cls, settings = _policy_of(given["policy"], lineup)
    if cls is Halting and (aim or not isinstance(lineup.parts[scorer], Earliest)):
        raise SettingError(
            'the policy "earliest" needs an earliest scorer and no aim; '
            '"controller" trains such a rule for any scorer'
        )
    if cls is Mad and _leaves_some_unscored(scorer, lineup):
        raise SettingError(
            'the policy "mad" compares a score with everyone\'s, but only_if leaves some unscored; '
            'use a policy such as "threshold", or an aim alone'
        )
    if aim:
        # Half of a history rule may not suit the other half's default. The search completes it.
        incomplete = cls is History and not {"m", "n"} <= settings.keys()
        policy = Threshold() if incomplete else cls(**settings)
        return RunToTune(name, scorer, policy, Search(aim, kinds=[cls], given=settings))
    if issubclass(cls, Learned) and not settings.get("weights"):
        raise SettingError("a learned policy needs an aim to learn for")
    policy = cls(**settings)
    # What an imported model's scores are is known only once `train` has read it.
    source = lineup.scorer(scorer)
    check_can_alert(policy, probability=source.probability and not imports(source))
    return Run(name, scorer, policy)


def search_for(aim: Aim, scorer: str, lineup: Lineup) -> Search:
    """Over every kind of policy that suits the scorer."""
    search = Search(aim)
    if _leaves_some_unscored(scorer, lineup):
        return replace(search, kinds=[kind for kind in search.kinds if kind is not Mad])
    return search


def _leaves_some_unscored(scorer: str, lineup: Lineup) -> bool:
    gate = lineup.wiring_of(scorer).only_if
    return gate is not None and gate.scorer is not None


def _policy_of(given: object, lineup: Lineup) -> tuple[Any, dict[str, Any]]:
    table = given if isinstance(given, Mapping) else {"kind": given}
    cls, rest = class_of("policies", table, lineup.code)
    return cls, checked_settings(cls, rest, lineup.code)


def check_can_alert(policy: Policy, probability: bool) -> None:
    if policy.until and policy.after >= policy.until:
        raise SettingError("it could never alert, since after is not below until", "until")
    on_scores = isinstance(policy, Threshold | History | Moving | Halting)
    if on_scores and probability and getattr(policy, policy.level) > 1:
        raise SettingError("it could never alert: its scores are from 0 to 1", "threshold")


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
