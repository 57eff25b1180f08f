"""Sending a round's answers until the round advances."""

import asyncio
import math
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass

from erisk_client.data.writing import Writing
from erisk_client.lab.client import RequestError
from erisk_client.lab.delivery import advice
from erisk_client.lab.delivery.advance import Conclusion, conclusion_about
from erisk_client.lab.delivery.log import DeliveryLog, Lab
from erisk_client.lab.delivery.looking import Lookout
from erisk_client.lab.delivery.patience import NotYetError, patiently
from erisk_client.lab.delivery.state import DeliveryState, Outcome, SentPost
from erisk_client.lab.settings import Settings
from erisk_client.lab.wire import Round
from erisk_client.store.schema import DELIVERED, IN_DOUBT, NEW

_LOOKS_BEFORE_RESEND = 2
_LOOKS_AT_STUCK_ROUND = 5  # With the default pauses, they span 75 s.
_GRACE_SECONDS = 4  # For a POST in flight when we are told to stop.


@dataclass
class Pending:
    """A stored round's answers on their way to the lab."""

    number: int
    writings: Sequence[Writing]
    answers: Sequence[bytes]
    statuses: list[str]
    from_copy: bool = False
    """Whether the database is a copy, so that the original may have sent more than it knows."""
    seen_at: float | None = None
    """When the latest GET that showed this round left. None if we have sent anything since."""
    looks: int = 0
    """How many GETs have shown this round since there was nothing left to wait for."""

    def runs(self, status: str) -> list[int]:
        return [run for run, found in enumerate(self.statuses) if found == status]


class Courier:
    def __init__(
        self,
        lab: Lab,
        settings: Settings,
        log: DeliveryLog,
        state: DeliveryState,
        *,
        address_worked: bool = False,
        accept_gap: bool = False,
    ) -> None:
        self._lab = lab
        self._settings = settings
        self._log = log
        self._state = state
        self._accept_gap = accept_gap
        self._has_sent = False
        self._lookout = Lookout(lab, settings, log, address_worked)

    async def look(self, number: int = -1, writings: Sequence[Writing] = ()) -> Round | None:
        """Where the server stands, with nothing sent."""
        return await patiently(
            lambda: self._lookout.look(number, writings), self._settings, self._log
        )

    async def first_round(self) -> Round:
        served = await self.look()
        if served is None or served.number != 0:
            raise advice.not_a_new_campaign(served)
        return served

    async def resume(self, pending: Pending, resend: Collection[int] = ()) -> Round | None:
        """Deliver an earlier launch's round. A person says that the server lacks `resend`."""
        from_format_1 = self._state.round < 0  # It recorded neither resends nor when a POST left.
        self._state.begin(pending.number)
        now = self._log.now()
        for run in pending.runs(IN_DOUBT):
            posts = self._state.posts_of(run)
            if not posts:
                self._state.posts.append(SentPost(run, now, Outcome.UNKNOWN, "no reply"))
            elif posts[-1].outcome is Outcome.REFUSED and not self._state.may_have_landed(run):
                posts[-1].outcome = Outcome.TURNED_AWAY  # A person may have mended the cause.
        for run in resend:
            posts = self._state.posts_of(run)
            if not posts or posts[-1].outcome is not Outcome.UNKNOWN:
                self._state.posts.append(SentPost(run, now, Outcome.TURNED_AWAY, "--resend"))
            pending.statuses[run] = IN_DOUBT
        if pending.from_copy or from_format_1:
            self._take_precautions(range(len(pending.answers)))
        self._log.record(self._state, pending.statuses)
        return await self._deliver(pending, may_send=False)

    async def deliver(self, pending: Pending) -> Round | None:
        """Get a new round's answers filed. Returns the next round, or None at the end."""
        self._state.begin(pending.number)
        return await self._deliver(pending, may_send=True)

    def _take_precautions(self, runs: Iterable[int]) -> None:
        self._state.watches.add_precautions(runs, self._log.now(), self._state.round)

    async def _deliver(self, pending: Pending, may_send: bool) -> Round | None:
        async def attempt() -> Round | None:
            nonlocal may_send
            if may_send:
                may_send = False  # After a failure or a pause, only a GET allows the next POST.
                await self._send_next(pending)
            while True:
                left = self._log.now()
                served = await self._lookout.look(pending.number, pending.writings)
                if served is None or served.number != pending.number:
                    self._account_for_advance(served, pending)
                    return served
                pending.seen_at = left
                await self._send_next(pending)

        return await patiently(attempt, self._settings, self._log)

    async def _send_next(self, pending: Pending) -> None:
        """Send what one GET allows, or raise to say why we wait."""
        new = pending.runs(NEW)
        watched = self._state.watches.in_sending_order(new, self._log.now())
        plain = [run for run in new if run not in watched]
        if plain and self._settings.parallel_posts:
            await self._post_together(pending, plain)
        elif plain:
            for run in plain:
                await self._post_together(pending, [run])
        elif watched:
            self._allow_time_to_advance(pending, watched[0])
            await self._post_together(pending, watched[:1])
        else:
            await self._resend_one(pending)
        self._log.commit()

    def _allow_time_to_advance(self, pending: Pending, run: int) -> None:
        """An answer too many shows as a round that advances without this run."""
        if self._state.posts and pending.seen_at is not None:
            shows_at = self._state.posts[-1].ended + self._state.advance_takes
            if pending.seen_at < shows_at:
                reason = f"round {pending.number}: run {run} is watched, so it goes last"
                raise NotYetError(reason, max(shows_at - self._log.now(), 0))

    async def _resend_one(self, pending: Pending) -> None:
        doubts = self._state.worth_resending(pending.runs(IN_DOUBT))
        if not doubts:
            raise self._nothing_to_resend(pending)
        run = doubts[0]
        latest = self._state.posts_of(run)[-1]
        about = f"round {pending.number}: run {run} is in doubt ({latest.cause})"
        if latest.outcome is not Outcome.TURNED_AWAY:
            settled = self._state.settled_at(doubts, self._lookout.settle)
            assert pending.seen_at is not None
            if pending.seen_at < settled:
                remaining = max(settled - self._log.now(), 0)
                reason = (
                    f"{about} and may still be filed, so it is not resent for another"
                    f" {remaining:,.0f} s (--settle)"
                )
                raise self._lookout.look_again(reason, remaining)
        pending.looks += 1
        if pending.looks < _LOOKS_BEFORE_RESEND:
            reason = f"{about}; looking once more before it is resent"
            raise self._lookout.look_again(reason, self._settings.retry_wait)
        await self._post_together(pending, [run])

    def _nothing_to_resend(self, pending: Pending) -> Exception:
        pending.looks += 1
        doubts = pending.runs(IN_DOUBT)
        latest = [self._state.posts_of(run)[-1] for run in doubts]
        refused = [post for post in latest if post.outcome is Outcome.REFUSED]
        stuck = pending.looks >= _LOOKS_AT_STUCK_ROUND
        for post in refused:
            if stuck and not self._state.may_have_landed(post.run):
                return advice.refused_twice(pending.number, post.run, post.cause)
        reason = f"round {pending.number}: every run has answered, but it has not advanced"
        for post in refused:
            reason += f"; the resend of run {post.run} was refused, {post.cause}"
        if not stuck:
            return self._lookout.look_again(reason)
        if pending.number == 0:
            return advice.round_0_is_stuck(len(pending.answers), [post.cause for post in refused])
        return NotYetError(f"{reason} (if the organisers miss an answer, use --resend RUN)")

    async def _post_together(self, pending: Pending, runs: list[int]) -> None:
        posts = [asyncio.create_task(self._post(pending, run)) for run in runs]
        try:
            await asyncio.wait(posts)
        except asyncio.CancelledError:
            await asyncio.wait(posts, timeout=_GRACE_SECONDS)
            raise
        finally:
            for post in posts:
                post.cancel()
            outcomes = await asyncio.gather(*posts, return_exceptions=True)
        if failures := [outcome for outcome in outcomes if outcome is not None]:
            raise max(failures, key=_gravity)

    async def _post(self, pending: Pending, run: int) -> None:
        status_before = pending.statuses[run]
        sent: SentPost | None = None

        def before_sending() -> None:
            nonlocal sent
            if status_before == IN_DOUBT:
                self._note_resend(pending, run)
            elif not self._has_sent and len(pending.answers) > 1:
                # A client whose database was deleted, or is newer than ours, sent in the same
                # order. So if it has sent any of the answers that we now send, it sent this one.
                self._take_precautions([run])
                self._has_sent = True
            sent = SentPost(
                run, self._log.now(), Outcome.UNKNOWN, "the client stopped while sending"
            )
            self._state.posts.append(sent)
            pending.seen_at, pending.looks = None, 0
            self._set_status(pending, run, IN_DOUBT)
            self._log.commit()
            sent.left = self._log.now()  # A commit can be slow.

        try:
            with self._log.request(run):
                reply = await self._lab.submit(run, pending.answers[run], before_sending)
        except RequestError as failure:
            cause = str(failure)
            failure.args = (f"POST of run {run}: {cause}",)
            outcome = _outcome_of(failure, first_ever=pending.number == 0 and status_before == NEW)
            if sent and outcome is None:
                self._state.posts.remove(sent)
                self._set_status(pending, run, status_before)
            elif sent and outcome is not None:
                sent.end(self._log.now(), outcome, cause)
                self._set_status(pending, run, IN_DOUBT)
                if outcome is Outcome.REFUSED:
                    return  # Perhaps as a duplicate. The next GET tells.
            if not self._lookout.is_lasting(failure, "POST"):
                raise
            if failure.refused and failure.status not in (401, 403):
                raise advice.refused_answer(failure, run, len(pending.answers)) from None
            raise advice.lasting_failure(failure, self._settings) from None
        self._lookout.worked("POST")
        assert sent is not None
        sent.end(self._log.now(), Outcome.ANSWERED, "its reply is no known acknowledgement")
        sent.reply = reply
        self._set_status(pending, run, DELIVERED if self._state.acknowledges(reply) else IN_DOUBT)

    def _note_resend(self, pending: Pending, run: int) -> None:
        earlier = self._state.posts_of(run)
        detail = f"sent again, as the round did not advance ({earlier[-1].cause})"
        self._log.incident("resend", pending.number, run, detail)
        if (other := self._state.perhaps_resent_in_vain()) not in (None, run):
            detail = (
                f"run {run} was in doubt too, so the server may have had this answer already. If"
                " it files a duplicate under the next round, this run's next few answers are each"
                " a round late"
            )
            self._log.incident("unsure", pending.number, other, detail)
        likely = self._state.may_have_landed(run)
        self._state.watches.add_resend(run, self._log.now(), pending.number, likely)

    def _account_for_advance(self, served: Round | None, pending: Pending) -> None:
        """The server has left our round, so it holds some answer of every run."""
        state, now, runs = self._state, self._log.now(), range(len(pending.answers))
        skipped = served is not None and served.number != pending.number + 1
        if not self._accept_gap:
            self._refuse_unexplained(served, pending)
        self._accept_gap = False  # It is for the gap that a person knew of, not for later ones.
        resent = state.watches.resent_runs()
        another_client = skipped
        for run in pending.runs(NEW) + pending.runs(IN_DOUBT):
            if pending.from_copy:  # The original has sent this very answer.
                conclusion = Conclusion(DELIVERED)
            else:
                conclusion = conclusion_about(run, pending.statuses[run], state, now)
            pending.statuses[run] = conclusion.status
            if conclusion.incident:
                self._log.incident(conclusion.incident, pending.number, run, conclusion.detail)
                another_client = another_client or run not in resent
        if served is None and pending.from_copy:
            detail = "this database is a copy, so the campaign may have had later rounds than these"
            self._log.incident("unsure", None, None, detail)
        state.end_round(len(runs), now, pending.seen_at, self._lookout.settle)
        if another_client:
            self._take_precautions(runs)
        self._log.record(state, pending.statuses)

    def _refuse_unexplained(self, served: Round | None, pending: Pending) -> None:
        watches, runs = self._state.watches, len(pending.answers)
        all_resent = len(watches.resent_runs()) == runs
        # If every run has one answer too many, a whole round goes by unseen.
        furthest = pending.number + (2 if all_resent else 1)
        if served and served.number > furthest:
            raise advice.server_ahead(served.number, pending.number)
        unsent = [run for run in pending.runs(NEW) if not watches.from_before(run, pending.number)]
        if unsent and not pending.from_copy:
            raise advice.never_sent(served, pending.number, unsent, runs)

    def _set_status(self, pending: Pending, run: int, status: str) -> None:
        pending.statuses[run] = status
        self._log.record(self._state, pending.statuses)


def _outcome_of(failure: RequestError, first_ever: bool) -> Outcome | None:
    """None for a refusal that says nothing of what the server holds: the POST is as if unsent."""
    if failure.turned_away:
        return Outcome.TURNED_AWAY
    if not failure.refused:
        return Outcome.UNKNOWN
    if first_ever or failure.status in (401, 403, 404, 405):
        return None
    return Outcome.REFUSED


def _gravity(failure: BaseException) -> float:
    """What ends the campaign outranks what is retried, and then the longest Retry-After."""
    return failure.retry_after if isinstance(failure, RequestError) else math.inf
