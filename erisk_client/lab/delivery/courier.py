"""Sending a round's answers until the round advances."""

import asyncio
import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass

from erisk_client.data.writing import Writing
from erisk_client.errors import NeedsPersonError
from erisk_client.lab.client import SEE_DOCS, Client, RequestError, next_step
from erisk_client.lab.delivery.poller import DeliveryLog, NotYetError, Poller
from erisk_client.lab.delivery.state import DeliveryState, Outcome, SentPost
from erisk_client.lab.settings import Settings
from erisk_client.lab.wire import Round
from erisk_client.store.schema import DELIVERED, IN_DOUBT, MISSED, NEW, STALE

_LOOKS_BEFORE_RESEND = 2
_LOOKS_AT_STUCK_ROUND = 5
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
    advance_took: float = 0
    """How long after the last POST the latest GET was due. A failed GET's pause adds nothing."""

    def runs(self, status: str) -> list[int]:
        return [run for run, found in enumerate(self.statuses) if found == status]


class Courier:
    def __init__(
        self,
        lab: Client,
        settings: Settings,
        log: DeliveryLog,
        state: DeliveryState,
        address_worked: bool,
        accept_gap: bool,
    ) -> None:
        self._lab = lab
        self._settings = settings
        self._log = log
        self._state = state
        self._accept_gap = accept_gap
        self._has_sent = False
        self._launched = log.now()
        self._poller = Poller(lab, settings, log, address_worked)

    async def look(self, number: int = -1, writings: Sequence[Writing] = ()) -> Round | None:
        """Where the server stands, with nothing sent."""
        return await self._poller.retry(lambda: self._poller.look(number, writings))

    async def first_round(self) -> Round:
        served = await self.look()
        if served is None:
            raise NeedsPersonError(
                "the server says that the campaign is over, but this database holds no round:"
                " the token was used already (resume with that --db), or the task is not open"
            )
        if served.number != 0:
            raise NeedsPersonError(
                f"the server is at round {served.number}, but this database holds no round, so"
                " the earlier writings are missing. Resume with the --db that answered them"
            )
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
                posts[-1].outcome = Outcome.TURNED_AWAY  # A person may have fixed the cause.
        for run in resend:
            posts = self._state.posts_of(run)
            if not posts or posts[-1].outcome is not Outcome.UNKNOWN:
                self._state.posts.append(SentPost(run, now, Outcome.TURNED_AWAY, "--resend"))
            pending.statuses[run] = IN_DOUBT
        if pending.from_copy or from_format_1:
            self._state.watch_once(range(len(pending.answers)), now)
        self._log.record(self._state, pending.statuses)
        return await self._deliver(pending, may_send=False)

    async def deliver(self, pending: Pending) -> Round | None:
        """Get a new round's answers filed. Returns the next round, or None at the end."""
        self._state.begin(pending.number)
        return await self._deliver(pending, may_send=True)

    async def _deliver(self, pending: Pending, may_send: bool) -> Round | None:
        async def attempt() -> Round | None:
            nonlocal may_send
            if may_send:
                may_send = False  # After a failure or a pause, only a GET allows the next POST.
                await self._send_next(pending)
            while True:
                left = self._log.now()
                served = await self._poller.look(pending.number, pending.writings)
                if served is None or served.number != pending.number:
                    self._account_for_advance(served, pending)
                    return served
                pending.seen_at = left
                await self._send_next(pending)

        return await self._poller.retry(attempt)

    async def _send_next(self, pending: Pending) -> None:
        """Send what one GET allows, or raise to say why we wait."""
        new = pending.runs(NEW)
        last = self._state.run_to_go_last(new, self._log.now())
        others = [run for run in new if run != last]
        if others and self._settings.parallel_posts:
            await self._post_together(pending, others)
        elif others:
            for run in others:
                await self._post_together(pending, [run])
        elif last is not None:
            self._allow_time_to_advance(pending, last)
            await self._post_together(pending, [last])
        else:
            await self._resend_one(pending)
        self._log.commit()

    def _allow_time_to_advance(self, pending: Pending, run: int) -> None:
        """An answer too many shows as a round that advances without this run."""
        state, now = self._state, self._log.now()
        if not state.posts or pending.seen_at is None:
            return
        shows_at = state.posts[-1].ended + state.advance_takes
        worth_it = state.watches[run].is_worth_a_wait(now, self._poller.settle)
        if worth_it and pending.seen_at < shows_at:
            reason = f"round {pending.number}: run {run} is watched, so it goes last"
            raise NotYetError(reason, max(shows_at - now, 0))

    async def _resend_one(self, pending: Pending) -> None:
        doubts = self._state.worth_resending(pending.runs(IN_DOUBT))
        if not doubts:
            raise self._nothing_to_resend(pending)
        run = doubts[0]
        latest = self._state.posts_of(run)[-1]
        about = f"round {pending.number}: run {run} is in doubt ({latest.cause})"
        if latest.outcome is not Outcome.TURNED_AWAY:
            settled = self._state.settled_at(doubts, self._poller.settle)
            assert pending.seen_at is not None
            if pending.seen_at < settled:
                remaining = max(settled - self._log.now(), 0)
                reason = (
                    f"{about} and may still be filed, so it is not resent for another"
                    f" {remaining:,.0f} s (--settle)"
                )
                raise self._wait_for_advance(pending, reason, remaining)
        pending.looks += 1
        if pending.looks < _LOOKS_BEFORE_RESEND:
            reason = f"{about}; looking once more before it is resent"
            raise NotYetError(reason, self._poller.between_looks)
        await self._post_together(pending, [run])

    def _wait_for_advance(
        self, pending: Pending, reason: str, at_most: float = math.inf
    ) -> NotYetError:
        waited = self._log.now() - self._last_sent()
        pause = min(self._poller.pause_after(waited), at_most)
        pending.advance_took = waited + pause
        return NotYetError(reason, pause)

    def _last_sent(self) -> float:
        """A database of format 1 has no POSTs on record, so the launch stands in for them."""
        return max((post.ended for post in self._state.posts), default=self._launched)

    def _nothing_to_resend(self, pending: Pending) -> Exception:
        pending.looks += 1
        overdue = self._log.now() - self._last_sent() >= self._poller.settle
        stuck = overdue and pending.looks >= _LOOKS_AT_STUCK_ROUND
        refusals = ""
        for run in pending.runs(IN_DOUBT):
            latest = self._state.posts_of(run)[-1]
            if latest.outcome is not Outcome.REFUSED:
                continue
            if stuck and not self._state.may_have_landed(run):
                return NeedsPersonError(
                    f"round {pending.number} will not advance: the answer of run {run} was refused"
                    f" twice, {latest.cause}. Ask the organisers why; the same command tries"
                    f" again. {SEE_DOCS}"
                )
            refusals += f"; the resend of run {run} was refused, {latest.cause}"
        runs = len(pending.answers)
        if stuck and pending.number == 0:
            return NeedsPersonError(
                f"round 0 will not advance, though all {runs} runs were sent{refusals}. Either the"
                " server expects more runs (train that many, then `erisk rebuild`), or it replied"
                " to an answer without filing it, as in maintenance (--resend RUN for each)."
                f" {SEE_DOCS}"
            )
        reason = f"round {pending.number}: every run has answered, but it has not advanced"
        reason += refusals
        if stuck:
            reason += " (if the organisers miss an answer, use --resend RUN)"
        elif pending.number == 0:
            reason += f" (the server is slow, or expects more than {runs} runs)"
        if overdue and not stuck:
            return self._wait_for_advance(pending, reason, self._poller.between_looks)
        return self._wait_for_advance(pending, reason)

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
            raise max(failures, key=_severity)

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
                self._state.watch_once([run], self._log.now())
                self._has_sent = True
            sent = SentPost(
                run, self._log.now(), Outcome.UNKNOWN, "the client stopped while sending"
            )
            self._state.posts.append(sent)
            pending.seen_at, pending.looks, pending.advance_took = None, 0, 0
            self._set_status(pending, run, IN_DOUBT)
            self._log.commit()
            sent.left = self._log.now()  # A commit can be slow.

        try:
            with self._log.request(run):
                shape = await self._lab.submit(run, pending.answers[run], before_sending)
        except RequestError as failure:
            cause = str(failure)
            self._poller.note_failure(failure, run)
            outcome = _outcome_of(failure, first_ever=pending.number == 0 and status_before == NEW)
            if sent and outcome is None:
                self._state.posts.remove(sent)
                self._set_status(pending, run, status_before)
            elif sent and outcome is not None:
                sent.end(self._log.now(), outcome, cause)
                self._set_status(pending, run, IN_DOUBT)
                if outcome is Outcome.REFUSED:
                    return  # Perhaps as a duplicate. The next GET tells.
            if self._poller.is_lasting(failure, run):
                raise self._lasting_failure(failure, run, len(pending.answers)) from None
            raise
        self._poller.note_success(run)
        assert sent is not None
        sent.end(self._log.now(), Outcome.ANSWERED, "its reply is no known acknowledgement")
        sent.shape = shape
        self._set_status(pending, run, DELIVERED if self._state.acknowledges(shape) else IN_DOUBT)

    def _lasting_failure(self, failure: RequestError, run: int, runs: int) -> NeedsPersonError:
        if failure.refused and failure.status not in (401, 403):
            return NeedsPersonError(
                f"{failure}. Check that the server expects {runs} runs. If it already has this"
                f" answer, go on with --resend {run}. {SEE_DOCS}"
            )
        return NeedsPersonError(f"{failure}. {next_step(failure, self._settings)}")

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
        self._state.watch_resent(run, self._log.now())

    def _account_for_advance(self, served: Round | None, pending: Pending) -> None:
        """The server has left our round, so it holds some answer of every run."""
        state, now, runs = self._state, self._log.now(), len(pending.answers)
        if not self._accept_gap:
            self._refuse_unexplained(served, pending)
        self._accept_gap = False  # It is for the gap that a person knew of, not for later ones.
        another_client = served is not None and served.number != pending.number + 1
        for run in pending.runs(NEW) + pending.runs(IN_DOUBT):
            pending.statuses[run], incident, detail = self._conclusion(pending, run)
            if incident:
                self._log.incident(incident, pending.number, run, detail)
                another_client = another_client or run not in state.resent_runs()
        if served is None and pending.from_copy:
            detail = "this database is a copy, so the campaign may have had later rounds than these"
            self._log.incident("unsure", None, None, detail)
        state.end_round(runs, now, pending.advance_took, self._poller.settle)
        if another_client:
            state.watch_once(range(runs), now)
        self._log.record(state, pending.statuses)

    def _conclusion(self, pending: Pending, run: int) -> tuple[str, str, str]:
        """The last status of an answer that was new or in doubt, and any incident and detail."""
        if pending.from_copy:  # The original has sent this very answer.
            return DELIVERED, "", ""
        state, unsent = self._state, pending.statuses[run] == NEW
        watch = state.earlier_watch(run)
        place_was_taken = unsent or state.was_refused_from_the_start(run)
        if place_was_taken and watch and watch.resent:
            detail = (
                "an older answer took this one's place at the lab, and the run is aligned again"
            )
            if watch.since_round + 1 < pending.number:
                detail += f"; its answers after round {watch.since_round} may each be a round late"
            return STALE, "stale", detail
        if unsent and watch:
            detail = (
                "the lab already held an answer in its place, since another client or an earlier"
                " database had sent one too. This run's last few answers may each be a round late;"
                " it is aligned again"
            )
            return STALE, "stale", detail
        if unsent:
            return MISSED, "gap", "another client answered in its place"
        if place_was_taken:
            return DELIVERED, "unsure", "it was refused: another client had answered already"
        replied = any(post.outcome is Outcome.ANSWERED for post in state.posts_of(run))
        if not replied and state.may_hold_an_extra(run, self._log.now()):
            detail = (
                "its POST failed and the round advanced all the same, so the lab holds either this"
                " answer or an older one that was resent"
            )
            return DELIVERED, "unsure", detail
        return DELIVERED, "", ""

    def _refuse_unexplained(self, served: Round | None, pending: Pending) -> None:
        number, runs = pending.number, len(pending.answers)
        # If every run has one answer too many, a whole round goes by unseen.
        furthest = number + (2 if len(self._state.resent_runs()) == runs else 1)
        if served and served.number > furthest:
            raise NeedsPersonError(
                f"the server is at round {served.number}, but this database ends at round {number}."
                " Another client has used this token, or this database is an old copy. If there is"
                f" no newer one, --accept-gap goes on without the rounds between. {SEE_DOCS}"
            )
        unsent = [str(run) for run in pending.runs(NEW) if not self._state.earlier_watch(run)]
        if unsent and not pending.from_copy:
            seen = f"is at round {served.number}" if served else "says that the campaign is over"
            raise NeedsPersonError(
                f"the server {seen}, but round {number} was never sent for runs"
                f" {', '.join(unsent)}. It expects fewer than {runs} runs, or the task has closed,"
                f" or another client answered (--accept-gap goes on all the same). {SEE_DOCS}"
            )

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


def _severity(failure: BaseException) -> float:
    """What ends the campaign outranks what is retried, and then the longest Retry-After."""
    return failure.retry_after if isinstance(failure, RequestError) else math.inf
