"""Reading one of a line-up's [[runs]]."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from erisk_client.engine.plan import Run
from erisk_client.engine.policy import Aim, Policy
from erisk_client.lineup.classes import checked_settings, class_of
from erisk_client.lineup.lineup import Lineup, RunToTune
from erisk_client.lineup.settings import SettingError, convert, known_keys, pick
from erisk_client.policies.crowd import Mad
from erisk_client.policies.earliest import Halting
from erisk_client.policies.learned import Learned
from erisk_client.policies.search import Search
from erisk_client.policies.thresholds import History, Moving, Threshold
from erisk_client.scorers.recurrent import Earliest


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
    check_can_alert(policy, probability=source.probability and not source.imports)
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
