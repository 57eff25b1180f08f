"""Reading a line-up from TOML, or from the same tables in Python."""

import re
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field, fields, replace
from itertools import product
from math import prod
from pathlib import Path
from typing import Annotated, Any, Literal

from msgspec import Meta

from erisk_client.engine.graph import Gate, Run, Wiring
from erisk_client.errors import InputError
from erisk_client.features.cleaning import REVISION
from erisk_client.lineup.code import Code
from erisk_client.lineup.kinds import checked_settings, class_of
from erisk_client.lineup.lineup import Lineup, RunToTune, cleanings, group_of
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
from erisk_client.model.feature import Feature, Vectors
from erisk_client.model.part import BuiltIn, Part, hooks_of, imports, inputs_of
from erisk_client.model.policy import Aim, Policy, policy_hooks, threshold_of
from erisk_client.model.scorer import Scorer
from erisk_client.policies.rules import Threshold
from erisk_client.policies.search import Search

MAX_RUNS = 5
MAX_PARTS = 1000
MAX_BYTES = 1 << 20

LineupLike = str | Path | Mapping[str, Any]
"""A built-in line-up's name, a TOML file, or its tables."""

_KEYS = ["context", "cleaning", "features", "scorers", "runs"]
_NAME = re.compile(r"[A-Za-z0-9][\w.-]{0,63}", re.ASCII)
_PARAMS = "params."
_Revision = Annotated[int, Meta(ge=1, le=REVISION)]
_Text = Literal["own", "parents", "replies", "thread"]
_PACKAGE = Path(__file__).parents[1]
# A wheel carries the checkout's models/ inside the package.
_BUILT_IN = _PACKAGE / "lineups" if (_PACKAGE / "lineups").is_dir() else _PACKAGE.parent / "models"


@dataclass(frozen=True)
class Candidates:
    """What `erisk tune` chooses from."""

    lineup: Lineup
    """It has no runs. Each of its scorers is a candidate."""
    varied: Mapping[str, str] = field(default_factory=dict)
    """For each scorer that `vary` made, what sets it apart."""
    policies: Mapping[str, list[Search]] = field(default_factory=dict)
    """For some scorers, the policies to tune in place of every built-in one."""


def built_in_lineups() -> dict[str, Path]:
    return {path.stem: path for path in sorted(_BUILT_IN.glob("*.toml"))}


def read_lineup(lineup: LineupLike, allow_code: bool = False) -> Lineup:
    document, places, code = _read(lineup, allow_code)
    return _with_documented_inputs(parse_lineup(document, places, code), places)


def read_candidates(lineup: LineupLike, allow_code: bool = False) -> Candidates:
    """Every scorer of a line-up. A run counts only if its policy varies, or is the team's own."""
    document, places, code = _read(lineup, allow_code)
    builder = _Builder(document, places, code, may_vary=True)
    parts = builder.lineup()
    policies = defaultdict(list)
    for number, table in enumerate(builder.run_tables):
        with places.in_run(number):
            given, _ = split_keys(table, ["scorer", "policy"])
            if "policy" not in given:
                continue
            search = _search_in(given["policy"], "f_latency", code)
            if search.kinds[0] in code.kinds or search.variants != [{}]:
                named = pick(given.get("scorer"), [*parts.scorers, *builder.made_from], "scorer")
                for scorer in builder.made_from.get(named, [named]):
                    policies[scorer].append(search)
    needed = _with_documented_inputs(parts.with_parts(parts.scorers), places)
    return Candidates(needed, builder.varied, policies)


def parse_lineup(document: Mapping[str, Any], places: Places, code: Code) -> Lineup:
    """With only the parts that its runs need."""
    builder = _Builder(document, places, code)
    if not 1 <= (count := len(builder.run_tables)) <= MAX_RUNS:
        with places.in_table(""):
            raise SettingError(f"it has {count} [[runs]]; a line-up has 1 to {MAX_RUNS}")
    lineup, runs = builder.lineup(), []
    for number, table in enumerate(builder.run_tables):
        with places.in_run(number):
            runs.append(_parse_run(table, lineup))
    return lineup.with_runs(runs)


def parse_parts(document: Mapping[str, Any], places: Places, code: Code) -> Lineup:
    """All of its features and scorers, and none of its runs."""
    return _Builder(document, places, code).lineup()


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


class _Builder:
    """Makes a line-up's features and scorers from their tables."""

    def __init__(
        self, document: Mapping[str, Any], places: Places, code: Code, may_vary: bool = False
    ) -> None:
        self._places = places
        self._code = code
        self._may_vary = may_vary
        with places.in_table(""):
            top = known_keys(document, _KEYS)
            self._context = convert("context", top.get("context", False), bool)
            cleaning = convert("cleaning", top.get("cleaning", REVISION), _Revision)
            self._groups = {name: as_table(top.get(name, {})) for name in ("features", "scorers")}
            self.run_tables: list[Any] = convert("runs", top.get("runs", []), list[Any])
        self._parts = cleanings(cleaning)
        self._wiring: dict[str, Wiring] = {}
        self._tables: dict[str, str] = {}
        self.varied: dict[str, str] = {}
        self.made_from: dict[str, list[str]] = {}
        """For each table that varies, the scorers that it gave."""

    def lineup(self) -> Lineup:
        for group, tables in self._groups.items():
            for name, table in tables.items():
                with self._places.in_table(f"{group}.{name}"):
                    self._add_variants(group, name, table)
        lineup = Lineup(
            parts=self._parts,
            runs=[],
            context=self._context,
            wiring=self._wiring,
            source=self._places.source,
            code=self._code,
        )
        for name, table in self._tables.items():
            with self._places.in_table(table):
                self._check_inputs(name)
                _check_text(lineup, name)
                hooks_of(self._parts[name]).link(self._parts)
        return lineup.connected()

    def _add_variants(self, group: str, name: str, table: object) -> None:
        given, fixed = split_keys(table, ["vary"])
        if not given:
            self._add(group, name, fixed)
            return
        if not self._may_vary or group != "scorers":
            raise SettingError(
                "only policies and scorers can vary, and scorers only in erisk tune", "vary"
            )
        for number, chosen in enumerate(_combinations(given["vary"]), 1):
            variant = f"{name}-{number}"
            self._add(group, variant, _with_values(fixed, chosen))
            self.varied[variant] = ", ".join(f"{key} {value}" for key, value in chosen.items())
            self.made_from.setdefault(name, []).append(variant)

    def _add(self, group: str, name: str, table: Mapping[str, Any]) -> None:
        if not _NAME.fullmatch(name):
            raise SettingError("a name has up to 64 letters, digits, '-', '_' and '.'")
        if name.casefold() in map(str.casefold, self._parts):
            raise SettingError("this name is taken; features and scorers share one set of names")
        if len(self._tables) == MAX_PARTS:
            raise SettingError(f"a line-up can have at most {MAX_PARTS:,} features and scorers")
        cls, rest = class_of(group, table, self._code)
        keys = ["context", "text", *(["reads", "only_if"] if group == "scorers" else [])]
        # A class's own setting of the same name comes first.
        wiring, settings = split_keys(rest, set(keys) - {each.name for each in fields(cls)})
        part = cls(**checked_settings(cls, settings, self._code))
        if hooks_of(part).runs_code and not self._code.allowed:
            raise SettingError("it names code, which would be run; to allow it, pass --allow-code")
        self._parts[name], self._wiring[name] = part, _wiring_of(part, wiring)
        self._tables[name] = f"{group}.{name}"

    def _check_inputs(self, name: str) -> None:
        wiring = self._wiring[name]
        inputs = dict(inputs_of(self._parts[name])) | dict.fromkeys(wiring.reads, Scorer)
        if wiring.only_if and wiring.only_if.scorer is not None:
            inputs[wiring.only_if.scorer] = Scorer
        for wanted, base in inputs.items():
            suitable = [other for other, part in self._parts.items() if isinstance(part, base)]
            if wanted not in suitable:
                named = [other for other in suitable if other in self._tables]
                has = ", ".join(named) or "none"
                raise SettingError(
                    f"{wanted!r} is no {base.__name__} of this line-up, which has {has}", wanted
                )


def _check_text(lineup: Lineup, name: str) -> None:
    wiring = lineup.wiring_of(name)
    is_given = wiring.text is not None or wiring.context not in (None, lineup.context)
    if is_given and not lineup.reads_text(name):
        key, source = "text" if wiring.text else "context", lineup.inputs_of(name)[0]
        raise SettingError(f"it reads no text itself; set {key} on {source!r}", key)


def _with_documented_inputs(lineup: Lineup, places: Places) -> Lineup:
    """What other features hand over differs between training and a campaign, and may change."""
    for name, part in lineup.parts.items():
        for wanted in () if isinstance(part, BuiltIn) else inputs_of(part):
            source = lineup.parts.get(wanted)
            is_teams_feature = isinstance(source, Feature) and not isinstance(source, BuiltIn)
            if not isinstance(source, Vectors) and not is_teams_feature:
                with places.in_table(f"{group_of(part)}.{name}"):
                    raise SettingError(
                        f"{wanted!r} gives your own class no vector for each writing. Name a "
                        "doc2vec, lda, embeddings or llm feature, or one of yours; name a scorer "
                        "in `reads`",
                        wanted,
                    )
    return lineup


def _combinations(vary: object) -> list[dict[str, Any]]:
    params, axes = split_keys(vary, ["params"])
    for key, values in as_table(params.get("params", {})).items():
        axes[_PARAMS + key] = values
    axes = convert("vary", axes, dict[str, list[Any]])
    if not 0 < prod(map(len, axes.values())) <= MAX_PARTS:
        raise SettingError(f"vary must give 1 to {MAX_PARTS:,} combinations", "vary")
    return [dict(zip(axes, values, strict=True)) for values in product(*axes.values())]


def _with_values(table: Mapping[str, Any], chosen: Mapping[str, Any]) -> dict[str, Any]:
    params, variant = split_keys(table, ["params"])
    variant |= params
    for key, value in chosen.items():
        if key.startswith(_PARAMS):
            fixed = as_table(variant.get("params", {}))
            variant["params"] = {**fixed, key.removeprefix(_PARAMS): value}
        else:
            variant[key] = value
    return variant


def _wiring_of(part: Part, given: Mapping[str, Any]) -> Wiring:
    if "text" in given and "context" in given:
        raise SettingError("give text or context, not both", "context")
    return Wiring(
        context=convert("context", given.get("context"), bool | None),
        text=convert("text", given["text"], _Text) if "text" in given else None,
        reads=convert("reads", given.get("reads", ()), tuple[str, ...]),
        only_if=_gate(part, given["only_if"]) if "only_if" in given else None,
    )


def _gate(part: Part, table: object) -> Gate:
    if not part.reads_history:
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


def _parse_run(table: object, lineup: Lineup) -> Run:
    given = known_keys(table, ["name", "scorer", "policy", "aim"])
    if "scorer" not in given or ("policy" not in given and "aim" not in given):
        raise SettingError("a run needs a scorer, and a policy or an aim")
    scorer = pick(given["scorer"], lineup.scorers, "scorer")
    name = convert("name", given.get("name", scorer), str)
    aim = convert("aim", given.get("aim", "f_latency"), Aim)
    if "policy" not in given:
        return RunToTune(name, scorer, Threshold(), search_for(aim, scorer, lineup))

    search = _search_in(given["policy"], aim, lineup.code)
    (kind,) = search.kinds
    policy_hooks(kind).check(lineup.parts[scorer], search.given, is_tuned="aim" in given)
    if policy_hooks(kind).needs_every_score and _leaves_some_unscored(scorer, lineup):
        raise SettingError(
            "this policy compares a score with everyone's, but only_if leaves some unscored; "
            'use a policy such as "threshold", or an aim alone'
        )
    if "aim" in given:
        return RunToTune(name, scorer, Threshold(), search)
    if search.variants != [{}]:
        raise SettingError("a policy that varies needs an aim to choose by", "vary")
    policy = kind(**search.given)
    # What an imported model's scores are is known only once `train` has read it.
    source = lineup.scorer(scorer)
    check_can_alert(policy, probability=source.probability and not imports(source))
    return Run(name, scorer, policy)


def _search_in(policy: object, aim: Aim, code: Code) -> Search:
    """What a run's `policy` fixes, and what it varies."""
    varied, table = split_keys(
        policy if isinstance(policy, Mapping) else {"kind": policy}, ["vary"]
    )
    kind, fixed = class_of("policies", table, code)
    if not varied:
        return Search(aim, [kind], checked_settings(kind, fixed, code), [{}])
    combinations = _combinations(varied["vary"])
    return Search(aim, [kind], {}, [checked_settings(kind, fixed | c, code) for c in combinations])


def search_for(aim: Aim, scorer: str, lineup: Lineup) -> Search:
    """Over every kind of policy that suits the scorer."""
    search = Search(aim)
    if _leaves_some_unscored(scorer, lineup):
        kinds = [kind for kind in search.kinds if not policy_hooks(kind).needs_every_score]
        return replace(search, kinds=kinds)
    return search


def _leaves_some_unscored(scorer: str, lineup: Lineup) -> bool:
    gate = lineup.wiring_of(scorer).only_if
    return gate is not None and gate.scorer is not None


def check_can_alert(policy: Policy, probability: bool) -> None:
    if policy.until and policy.after >= policy.until:
        raise SettingError("it could never alert, since after is not below until", "until")
    if policy_hooks(type(policy)).on_scores and probability and threshold_of(policy) > 1:
        raise SettingError("it could never alert: its scores are from 0 to 1", "threshold")
