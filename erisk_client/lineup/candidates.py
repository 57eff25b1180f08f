"""The scorers that `erisk tune` chooses from, and the `vary` that multiplies them."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from itertools import product
from math import prod
from typing import Any, NamedTuple

from erisk_client.lineup.lineup import Lineup
from erisk_client.lineup.parts import MAX_PARTS
from erisk_client.lineup.settings import SettingError, as_table, convert, split_keys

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
