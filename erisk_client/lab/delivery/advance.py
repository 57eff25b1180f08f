"""What it means for each answer that the server has left our round."""

from typing import NamedTuple

from erisk_client.lab.delivery.state import DeliveryState
from erisk_client.store.schema import DELIVERED, MISSED, NEW, STALE


class Conclusion(NamedTuple):
    status: str
    incident: str = ""
    """The kind of incident, if the team must be told."""
    detail: str = ""


def conclusion_about(run: int, status: str, state: DeliveryState, now: float) -> Conclusion:
    """For an answer that is new or in doubt. The server holds some answer in its place."""
    watch = state.watches.from_before(run, state.round)
    if status == NEW and watch is None:
        return Conclusion(MISSED, "gap", "another client answered in its place")
    if status == NEW or state.was_refused_from_the_start(run):
        if watch and watch.resent:
            return Conclusion(
                STALE, "stale", _resent_answer_stands_in(watch.since_round, state.round)
            )
        if status == NEW:
            detail = (
                "the lab already held an answer in its place, since another client or an earlier"
                " database had sent one too. This run's last few answers may each be a round late;"
                " it is aligned again"
            )
            return Conclusion(STALE, "stale", detail)
        return Conclusion(
            DELIVERED, "unsure", "it was refused: another client had answered already"
        )
    replied = any(post.reply for post in state.posts_of(run))
    if watch and watch.likely and watch.is_on(now) and not replied:
        detail = (
            "its POST failed and the round advanced all the same, so the lab holds either this"
            " answer or an older one that was resent"
        )
        return Conclusion(DELIVERED, "unsure", detail)
    return Conclusion(DELIVERED)


def _resent_answer_stands_in(resent_in: int, number: int) -> str:
    detail = "an older answer took this one's place at the lab, and the run is aligned again"
    if resent_in + 1 < number:
        return f"{detail}; its answers after round {resent_in} may each be a round late"
    return detail
