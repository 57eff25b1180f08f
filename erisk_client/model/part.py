"""The common ground of features, scorers and policies."""

import json
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, TypeAlias, dataclass_transform

import numpy as np
from msgspec import Meta
from numpy.typing import ArrayLike, NDArray

from erisk_client.errors import ContractError
from erisk_client.model.arrays import Ints

if TYPE_CHECKING:
    from erisk_client.model.inputs import Batch, Examples, Texts
    from erisk_client.model.scorer import Explanation


State: TypeAlias = dict[str, NDArray[Any]]
"""Named arrays with a row for each subject. Change them in place or assign new ones."""

InitialState: TypeAlias = Mapping[str, ArrayLike]
Inputs: TypeAlias = Mapping[str, type["Part"]]

Memory: TypeAlias = dict[str, Any]
"""What a part remembers of one subject as JSON."""

MAX_MEMORY = 1 << 24

Count: TypeAlias = Annotated[int, Meta(ge=1, le=10_000_000)]
Size: TypeAlias = Annotated[int, Meta(ge=1, le=4096)]
Positive: TypeAlias = Annotated[float, Meta(gt=0)]


@dataclass(frozen=True)
class Origin:
    """Where a line-up comes from, as `import_model` is handed it.

    Attributes:
        folder: That of the line-up's file.
        allow_code: Whether the user allows code to be run, as reading a pickle does.

    Example:
        def import_model(self, origin):
            self.words = origin.locate(self.path).read_text().split()
    """

    folder: Path = Path()
    allow_code: bool = False
    _located: set[str] = field(default_factory=set, repr=False)

    def locate(self, path: str) -> Path:
        """A path as the line-up spells it, which is relative to the line-up's file."""
        self._located.add(str(path))
        return self.folder / Path(path).expanduser()


@dataclass_transform(kw_only_default=True)
@dataclass(kw_only=True)
class Configurable:
    """A subclass's annotated attributes are its settings, which a line-up can give."""

    def __init_subclass__(cls) -> None:
        dataclass(cls, kw_only=True)

    def initial_state(self) -> InitialState:
        """What is remembered of one subject who has not yet written. Shapes and types are fixed."""
        return {}


class Part(Configurable):
    """A feature or a scorer.

    Attributes that `import_model` or `fit` set go into the model folder, unless their names
    start with `_`. A team's class inherits from this, so it has only documented names.
    """

    if TYPE_CHECKING:

        @property
        def reads_history(self) -> bool: ...  # Lets a subclass compute it.

    else:
        reads_history = False

    def import_model(self, origin: Origin) -> None:
        """Take in a model that is trained already. `erisk train` calls this before `fit`."""

    def fit(self, data: "Examples") -> None:
        """Learn from a training corpus."""

    def step(self, batch: "Batch", state: State) -> Any:
        """Fold one new writing of each subject in the batch into that subject's row of state."""
        raise NotImplementedError


class BuiltIn(Part):
    """The hooks of our own kinds. A team's class has none, so its names cannot collide."""

    is_cleaning: ClassVar[bool] = False
    fits_in_thread: ClassVar[bool] = False
    """Whether its fit is slow, uses one core and shares nothing, so that several run at once."""
    steps_while_fitting: ClassVar[bool] = False
    """Whether one fold's copy of it may be stepped while the next fold's is being fitted."""
    costly: ClassVar[bool] = False
    """If so, cross-validation reuses what this feature encoded for training, as for `Vectors`."""
    remote: ClassVar[bool] = False
    """Whether it calls a server, whose replies cost money and need not be repeatable."""
    speed_settings: ClassVar[tuple[str, ...]] = ()
    """Settings that cannot change a result, so that nothing is computed again for them."""
    source_digest = ""
    """Of the imported file, if its stored copy has other bytes at every training."""

    @property
    def tolerance(self) -> float:
        """How far other hardware may move its results, and the scores that are made from those."""
        return 1e-4

    @property
    def remembers(self) -> bool:
        """False for a scorer whose next score owes nothing to its being stepped before."""
        return True

    @property
    def runs_code(self) -> bool:
        """Whether what it has stored is code, as a pickle is. Loading then needs --allow-code."""
        return False

    def code_modules(self) -> list[str]:
        """The installed modules whose code its stored files name. Fingerprints cover them."""
        return []

    def inputs(self) -> Inputs:
        """The parts whose results this one reads, by name, with the class that each must have."""
        return {}

    def link(self, parts: Mapping[str, Part]) -> None:
        """Meet the parts named by `inputs`. Raise ValueError if they will not do."""
        self._parts = {name: parts[name] for name in self.inputs()}

    def remarks(self) -> list[str]:
        """What the user should be told once it is trained."""
        return []

    def expected_calls(self, lengths: Ints) -> int:
        """The most remote calls that subjects with so many writings each can cause."""
        return int(lengths.sum()) if self.remote else 0

    def check_ready(self) -> None:
        """Raise an error before the first round if something is missing, such as an address."""

    def review(self, batch: "Batch", usage: Counter[str]) -> None:
        """Look over a `SubjectScorer`'s whole round before it is stored. Raise to stop there."""

    def explain(self, history: "Texts") -> "Explanation | None":
        """The score after one subject's texts, word by word, if it can be taken apart so."""
        return None


_NO_HOOKS = BuiltIn()


def hooks_of(part: Part) -> BuiltIn:
    """The part itself or, for a team's own, hooks that do nothing."""
    return part if isinstance(part, BuiltIn) else _NO_HOOKS


def settings_of(model: Configurable) -> dict[str, Any]:
    return {each.name: getattr(model, each.name) for each in fields(model)}


def inputs_of(part: Part) -> Inputs:
    """A team's own part names its inputs in the setting `feature`."""
    if isinstance(part, BuiltIn):
        return part.inputs()
    named = settings_of(part).get("feature") or []
    return dict.fromkeys(named if isinstance(named, list | tuple) else [named], Part)


def learned_by(part: Part) -> dict[str, Any]:
    """The attributes to store."""
    settings = settings_of(part)
    return {
        name: value
        for name, value in vars(part).items()
        if name not in settings and not name.startswith("_")
    }


def imports(part: Part) -> bool:
    """Whether it takes in a trained model."""
    return type(part).import_model is not Part.import_model


def learns(part: Part) -> bool:
    """Whether it needs a training corpus."""
    return type(part).fit is not Part.fit


def pack(value: object) -> bytes:
    """As JSON. What would not come back the same is refused."""
    try:
        packed = json.dumps(value, allow_nan=False, separators=(",", ":"), default=_number)
        survives = json.loads(packed) == value
    except (TypeError, ValueError, RecursionError):
        survives = False
    if not survives:
        raise ContractError(
            "kept a value that is not JSON: use text, finite numbers, booleans, None, "
            "lists (not tuples or sets), and dicts whose keys are text"
        )
    if len(packed) > MAX_MEMORY:
        raise ContractError(f"kept a value that is over the limit of {MAX_MEMORY:,} bytes")
    return packed.encode()


def _number(value: object) -> object:
    if not isinstance(value, np.generic):
        raise TypeError
    return value.item()
