"""The keys that any feature or scorer takes besides its settings: context, reads and only_if."""

from collections.abc import Mapping
from dataclasses import fields
from typing import Any

from erisk_client.engine.part import Part
from erisk_client.engine.plan import Gate, Wiring
from erisk_client.engine.scorer import Scorer
from erisk_client.lineup.settings import SettingError, convert, known_keys, split_keys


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
