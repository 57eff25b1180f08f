"""From the `kind` of a table to a class. A built-in one is imported only when it is used."""

from collections.abc import Mapping
from dataclasses import fields
from importlib import import_module
from typing import Any

from erisk_client.lineup.code import Code
from erisk_client.lineup.settings import SettingError, pick, settings_for, split_keys
from erisk_client.model.feature import Feature
from erisk_client.model.policy import Policy, policy_hooks
from erisk_client.model.scorer import Scorer, SubjectScorer
from erisk_client.scorers.function import FunctionScorer

BUILT_IN = {
    "features": {
        "tfidf": "tfidf:Tfidf",
        "lsa": "tfidf:Lsa",
        "lda": "tfidf:Lda",
        "doc2vec": "doc2vec:Doc2vec",
        "embeddings": "embeddings:Embeddings",
        "sentences": "sentences:Sentences",
        "profile": "sentences:Profile",
        "queue": "sentences:Queue",
        "llm": "llm:LlmFeature",
    },
    "scorers": {
        "classifier": "classifier:Classifier",
        "ss3": "ss3:Ss3",
        "window": "window:Window",
        "lstm": "recurrent:Lstm",
        "earliest": "recurrent:Earliest",
        "bert": "bert:Bert",
        "screen": "screen:Screen",
        "symptoms": "screen:Symptoms",
        "sklearn": "pipeline:TrainedPipeline",
        "pyss3": "ss3:TrainedSs3",
        "transformer": "transformer:Transformer",
        "llm": "llm:Llm",
        "ensemble": "ensemble:Ensemble",
    },
    "policies": {
        "threshold": "rules:Threshold",
        "history": "rules:History",
        "moving": "rules:Moving",
        "mad": "rules:Mad",
        "earliest": "rules:Halting",
        "controller": "learned:Controller",
        "learned": "learned:Learned",
    },
}


def built_in(group: str, kind: str) -> Any:
    module, name = BUILT_IN[group][kind].split(":")
    return getattr(import_module(f"erisk_client.{group}.{module}"), name)


def built_in_kind(group: str, cls: type) -> str | None:
    path = f"{cls.__module__.removeprefix(f'erisk_client.{group}.')}:{cls.__name__}"
    return next((kind for kind, known in BUILT_IN[group].items() if known == path), None)


_BASES: dict[str, type] = {"features": Feature, "scorers": Scorer, "policies": Policy}


def class_of(group: str, table: Mapping[str, Any], code: Code) -> tuple[Any, dict[str, Any]]:
    """The class that a table names, and the rest of the table."""
    given, rest = split_keys(table, ["kind"])
    if not given:
        raise SettingError(f"kind is missing; there are: {', '.join(BUILT_IN[group])}")
    elsewhere = group == "scorers" and "python" in map(str.lower, rest)
    return _resolve(group, given["kind"], code, elsewhere), rest


def checked_settings(cls: Any, table: Mapping[str, Any], code: Code) -> dict[str, Any]:
    try:
        names = {field.name for field in fields(cls)}
        if issubclass(cls, Policy) and policy_hooks(cls).level not in names:
            raise SettingError("a policy needs the setting `threshold: float`")
        return settings_for(cls, table)
    except SettingError as error:
        if cls not in code.kinds:
            raise
        hint = "a class's settings are its annotated attributes"
        raise SettingError(f"{error} ({hint})", error.word) from None


def _resolve(group: str, kind: Any, code: Code, elsewhere: bool) -> Any:
    if callable(kind):
        kind = _spelling(kind)
        code.allowed = True  # Whoever holds the class has run its code already.
    if not isinstance(kind, str) or kind.endswith(".py"):
        raise SettingError(f'kind = {kind!r:.40}: name a class, as in "file.py:Name"', "kind")
    if ":" not in kind:
        return built_in(group, pick(kind, BUILT_IN[group], "kind"))
    if elsewhere:
        spelt, source = code.locate(kind)
        found: Any = FunctionScorer.elsewhere(kind.rpartition(":")[2], source)
    else:
        spelt, found = code.resolve(kind)
    if group == "scorers" and callable(found) and not isinstance(found, type):
        found = FunctionScorer.of(found)
    if not (isinstance(found, type) and issubclass(found, _BASES[group])):
        raise SettingError(f"{kind} is no subclass of erisk_client.{_BASES[group].__name__}")
    if getattr(found, "step", None) is Scorer.step and not issubclass(found, SubjectScorer):
        raise SettingError(f"{kind} has no method step(self, batch, state)")
    code.kinds[found] = spelt
    return found


def _spelling(kind: Any) -> str:
    name = getattr(kind, "__qualname__", "")
    if not name.isidentifier():
        raise SettingError("a kind must be a class or a def at the top level of its file")
    return f"{kind.__module__}:{name}"
