"""What the rule remembers, across launches too, and the choices that follow from it.

Nothing here sends or waits. Times are seconds on a clock that never jumps.
"""

from collections.abc import Iterable
from enum import StrEnum

from msgspec import Struct, field

from erisk_client.lab.wire import DECISIONS, HTML

_MOST_REFUSALS = 2
_MOST_BLIND_POSTS = 2  # Of one answer, while no acknowledgement is known.
_MOST_SHAPES = 50


class Outcome(StrEnum):
    """How a POST ended."""

    UNKNOWN = "unknown"
    """A 5xx, a dropped connection, a time-out or a kill: it may have landed, or still land."""
    ANSWERED = "answered"
    """A 2xx."""
    TURNED_AWAY = "turned away"
    """A 408, 429 or 503, or a person's word that the server lacks it."""
    REFUSED = "refused"
    """Another 4xx, which is also how a server can refuse a duplicate."""


class SentPost(Struct):
    run: int
    left: float
    outcome: Outcome
    cause: str
    """The outcome in words, for people."""
    shape: str | None = None
    """The shape of its 2xx reply."""
    took: float = 0

    def end(self, now: float, outcome: Outcome, cause: str) -> None:
        self.took, self.outcome, self.cause = now - self.left, outcome, cause

    @property
    def ended(self) -> float:
        return self.left + self.took

    @property
    def may_land(self) -> bool:
        return self.outcome in (Outcome.UNKNOWN, Outcome.ANSWERED)


class Watch(Struct):
    """The server may hold one answer too many for a run.

    The run is then sent last, after a GET. If the round has advanced without it, the extra answer
    has taken its place, and leaving this one out aligns the run again.
    """

    since: float
    since_round: int
    resent: bool
    """If not, it is a precaution: another client may have sent what this database has not."""
    likely: bool = False
    """Whether an earlier POST of the resent answer may have landed."""
    went_last_in: int = -1
    found_aligned: bool = False
    released: float | None = None

    def is_on(self, now: float) -> bool:
        if self.released is None:
            return True
        # A POST can be later than any bound, so look again whenever the time has doubled.
        return now - self.since >= 2 * (self.released - self.since)

    def is_old(self, now: float, settle: float) -> bool:
        return now - self.since >= 2 * settle

    def is_worth_a_wait(self, now: float, settle: float) -> bool:
        """Whether to give a slow server time to advance without this run, which doubles a round.

        A POST that was turned away is worth that only at the start and the end of its watch.
        """
        return self.likely or not self.found_aligned or self.is_old(now, settle)


class DeliveryState(Struct):
    round: int = -1
    posts: list[SentPost] = field(default_factory=list)
    """This round's POSTs, in the order that they left."""
    known_shapes: list[str] = field(default_factory=list)
    """How the server has replied to answers that it filed."""
    advance_takes: float = 0
    """How long after the last POST the server may take to show a new round."""
    watches: dict[int, Watch] = field(default_factory=dict)

    def begin(self, number: int) -> None:
        if self.round != number:
            self.round, self.posts = number, []

    def posts_of(self, run: int) -> list[SentPost]:
        return [post for post in self.posts if post.run == run]

    def may_have_landed(self, run: int) -> bool:
        return any(post.may_land for post in self.posts_of(run))

    def acknowledges(self, shape: str) -> bool:
        return shape == DECISIONS or shape in self.known_shapes

    def was_refused_from_the_start(self, run: int) -> bool:
        """On a server that refuses duplicates, this means that its place was taken."""
        return self.posts_of(run)[0].outcome is Outcome.REFUSED and not self.may_have_landed(run)

    def perhaps_resent_in_vain(self) -> int | None:
        """The run of the latest POST, if the server may by now have filed its answer twice."""
        latest = self.posts[-1]
        may_be_filed = sum(post.may_land for post in self.posts_of(latest.run))
        return latest.run if latest.may_land and may_be_filed > 1 else None

    def worth_resending(self, doubts: Iterable[int]) -> list[int]:
        """Pick the runs whose answer may be missing, the likeliest first."""
        return sorted(filter(self._may_be_missing, doubts), key=self._resend_order)

    def _may_be_missing(self, run: int) -> bool:
        posts = self.posts_of(run)
        latest = posts[-1]
        if latest.outcome is Outcome.REFUSED:
            return sum(post.outcome is Outcome.REFUSED for post in posts) < _MOST_REFUSALS
        if latest.outcome is not Outcome.ANSWERED:
            return True
        if latest.shape is None or self.acknowledges(latest.shape):
            return False
        shapes = set(self._latest_shapes())
        if self.known_shapes or DECISIONS in shapes:
            return True
        # No acknowledgement has been seen yet. If all replies have one shape, that may be it.
        replies = sum(post.outcome is Outcome.ANSWERED for post in posts)
        return len(shapes) > 1 and replies < _MOST_BLIND_POSTS

    def _latest_shapes(self) -> list[str]:
        by_run = {post.run: post.shape for post in self.posts if post.shape}
        return list(by_run.values())

    def _resend_order(self, run: int) -> tuple[int, ...]:
        posts = self.posts_of(run)
        latest = posts[-1]
        if latest.outcome is Outcome.TURNED_AWAY or not self.may_have_landed(run):
            return (0, len(posts))
        if latest.outcome is Outcome.UNKNOWN:
            return (1, len(posts))
        if latest.shape:  # A rare shape is the likeliest to mean "not filed".
            return (2, self._latest_shapes().count(latest.shape), len(posts))
        return (3,)  # Its resend was refused, most likely as a duplicate.

    def settled_at(self, doubts: Iterable[int], settle: float) -> float:
        """When the round would have advanced, if these runs' answers were ever going to land."""
        landed = [post.ended for post in self.posts]
        for run in filter(self.may_have_landed, doubts):
            landed.append(self.posts_of(run)[-1].left + settle)
        return max(landed) + max(settle / 10, self.advance_takes)

    def watch_resent(self, run: int, now: float) -> None:
        number, likely = self.round, self.may_have_landed(run)
        earlier = self.watches.get(run)
        if earlier and earlier.resent and earlier.released is None:
            number, likely = earlier.since_round, likely or earlier.likely
        self.watches[run] = Watch(now, number, resent=True, likely=likely)

    def watch_once(self, runs: Iterable[int], now: float) -> None:
        """As a precaution, have each of these runs go last once."""
        for run in runs:
            watch = self.watches.setdefault(run, Watch(now, self.round, resent=False))
            watch.found_aligned, watch.released = False, None

    def earlier_watch(self, run: int) -> Watch | None:
        """A watch, on or not, that could explain an older answer in this round's place."""
        watch = self.watches.get(run)
        return watch if watch and watch.since_round < self.round else None

    def may_hold_an_extra(self, run: int, now: float) -> bool:
        """Whether the round may advance on a resent answer of this run, and not on ours."""
        watch = self.earlier_watch(run)
        return watch is not None and watch.likely and watch.is_on(now)

    def resent_runs(self) -> set[int]:
        return {run for run, watch in self.watches.items() if watch.resent}

    def run_to_go_last(self, runs: Iterable[int], now: float) -> int | None:
        """Only the last run can be found out, so the watched ones take turns."""

        def claim(run: int) -> tuple[int, bool, bool, int]:
            watch = self.watches[run]
            return (-watch.went_last_in, watch.likely, watch.resent, run)

        watched = [run for run in runs if run in self.watches and self.watches[run].is_on(now)]
        return max(watched, key=claim, default=None)

    def end_round(self, runs: int, now: float, advance_took: float, settle: float) -> None:
        """Learn from a round that has advanced."""
        if not self.posts:
            return
        self._learn_shapes(runs, now)
        posts, self.posts = self.posts, []
        last = posts[-1]
        before_last = posts[-2] if len(posts) > 1 else last
        answered = sum(post.outcome is Outcome.ANSWERED for post in posts)
        no_failure = answered == len(posts) == runs
        if no_failure:
            # If the last run is shifted, the server has been advancing since the POST before.
            at_most = advance_took + last.ended - before_last.ended
            if advance_took > self.advance_takes or at_most < self.advance_takes:
                self.advance_takes = min(at_most, settle)
        if watch := self.earlier_watch(last.run):
            watch.went_last_in = self.round
            # On a server that is slow to advance, a GET that comes too early shows nothing.
            look_was_in_time = before_last is last or last.left - before_last.ended >= advance_took
            if no_failure and look_was_in_time and watch.is_on(last.left):
                self._note_aligned(last.run, last.left, settle)

    def _learn_shapes(self, runs: int, now: float) -> None:
        shapes = []
        for post in self.posts:
            sent_once = len(self.posts_of(post.run)) == 1
            if post.shape and sent_once and not self.may_hold_an_extra(post.run, now):
                shapes.append(post.shape)
        for shape in shapes:
            # A gateway's error page can take the place of the reply to an answer that was filed.
            stray_page = shape.endswith(HTML) and self._latest_shapes().count(shape) < runs
            if not stray_page and shape not in self.known_shapes:
                self.known_shapes.append(shape)
        del self.known_shapes[_MOST_SHAPES:]

    def _note_aligned(self, run: int, now: float, settle: float) -> None:
        watch = self.watches[run]
        watch.found_aligned = True
        if not watch.resent:
            del self.watches[run]
        elif watch.is_old(now, settle):
            watch.released = now
