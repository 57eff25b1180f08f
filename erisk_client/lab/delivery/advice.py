"""What to tell a person when waiting cannot mend it."""

from erisk_client.errors import NeedsPersonError
from erisk_client.lab.client import RequestError
from erisk_client.lab.settings import Settings
from erisk_client.lab.wire import Round

_HELP = "See docs/resuming.md"


def next_step(failure: RequestError, settings: Settings) -> str:
    if failure.status in (401, 403):
        return "Check ERISK_TOKEN, and that the task is open to your team"
    if failure.status in (404, 405):
        return (
            "Check --server and ERISK_TOKEN, and whether the task needs"
            f" --protocol {settings.protocol.other}"
        )
    if failure.outcome == "tls failed":
        return "Check --server; SSL_CERT_FILE names a private authority's certificate"
    if 300 <= failure.status < 400:
        return "Check --server; if the task has moved, --same-campaign takes the new address"
    return _HELP


def lasting_failure(failure: RequestError, settings: Settings) -> NeedsPersonError:
    return NeedsPersonError(f"{failure}. {next_step(failure, settings)}")


def refused_answer(failure: RequestError, run: int, runs: int) -> NeedsPersonError:
    return NeedsPersonError(
        f"{failure}. Check that the server expects {runs} runs. If it already has this answer,"
        f" go on with --resend {run}. {_HELP}"
    )


def not_a_new_campaign(served: Round | None) -> NeedsPersonError:
    if served is None:
        return NeedsPersonError(
            "the server says that the campaign is over, but this database holds no round:"
            " the token was used already (resume with that --db), or the task is not open"
        )
    return NeedsPersonError(
        f"the server is at round {served.number}, but this database holds no round, so"
        " the earlier writings are missing. Resume with the --db that answered them"
    )


def server_behind(served: int, stored: int) -> NeedsPersonError:
    return NeedsPersonError(
        f"the server is at round {served}, but this database ends at round {stored}. The server"
        f" was reset; if that was meant, start again with a new --db. {_HELP}"
    )


def server_ahead(served: int, stored: int) -> NeedsPersonError:
    return NeedsPersonError(
        f"the server is at round {served}, but this database ends at round {stored}. Another"
        " client has used this token, or this database is an old copy. If there is no newer"
        f" one, --accept-gap goes on without the rounds between. {_HELP}"
    )


def never_sent(served: Round | None, number: int, unsent: list[int], runs: int) -> NeedsPersonError:
    seen = f"is at round {served.number}" if served else "says that the campaign is over"
    listed = ", ".join(map(str, unsent))
    return NeedsPersonError(
        f"the server {seen}, but round {number} was never sent for runs {listed}. It"
        f" expects fewer than {runs} runs, or the task has closed, or another client answered"
        f" (--accept-gap goes on all the same). {_HELP}"
    )


def refused_twice(number: int, run: int, cause: str) -> NeedsPersonError:
    return NeedsPersonError(
        f"round {number} will not advance: the answer of run {run} was refused twice, {cause}."
        f" Ask the organisers why; the same command tries again. {_HELP}"
    )


def round_0_is_stuck(runs: int, refusals: list[str]) -> NeedsPersonError:
    refused = "".join(f"; a resend was refused, {cause}" for cause in refusals)
    return NeedsPersonError(
        f"round 0 will not advance, though all {runs} runs were sent{refused}. Either the server"
        " expects more runs (train that many, then `erisk rebuild`), or it replied to an answer"
        f" without filing it, as in maintenance (--resend RUN for each). {_HELP}"
    )
