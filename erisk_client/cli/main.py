"""Gathers the commands, and turns failures into one line and an exit code."""

import io
import os
import sys
from contextlib import suppress
from typing import Annotated, Any, TextIO

import typer
from typer.core import TyperGroup

from erisk_client.cli import campaign, corpus, pan, reports, training
from erisk_client.errors import EriskError, InputError
from erisk_client.terminal import printable

_SECTIONS = {
    "Try it": ["demo"],
    "Prepare data and models": ["corpus", "train", "tune"],
    "Rehearse": ["replay", "serve"],
    "Launch and resume": ["check", "run", "status", "backup", "rebuild"],
    "Study the results": ["timings", "evaluate", "compare", "explain", "report", "export"],
    "Chats": ["pan"],
}


class _CommandsInSections(TyperGroup):
    def format_commands(self, ctx: Any, formatter: Any) -> None:
        longest = max(map(len, self.commands))
        room = formatter.width - longest - 6
        for title, names in _SECTIONS.items():
            rows = [(n.ljust(longest), self.commands[n].get_short_help_str(room)) for n in names]
            with formatter.section(title):
                formatter.write_dl(rows)


class _LossyStream:
    """Drops what cannot be written: a log on a full disk must not change how a command ends."""

    def __init__(self, stream: TextIO) -> None:
        self._stream = stream

    def write(self, text: str) -> int:
        with suppress(OSError):
            self._stream.write(text)
        return len(text)

    def flush(self) -> None:
        with suppress(OSError):
            self._stream.flush()

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)


app = typer.Typer(
    cls=_CommandsInSections,
    help="Run CLEF eRisk campaigns. New here? Try: erisk demo",
    no_args_is_help=True,
    add_completion=False,
    # Rich help is slow to start, and rich tracebacks can show variables, the token among them.
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
)
for module in (training, campaign, reports):
    app.add_typer(module.app)
app.add_typer(corpus.app, name="corpus")
app.add_typer(pan.app, name="pan")


@app.callback(invoke_without_command=True)
def _options(
    version: Annotated[bool, typer.Option("--version", help="Show the version.")] = False,
) -> None:
    if version:
        from importlib import metadata

        print(f"erisk-client {metadata.version('erisk-client')}")
        raise typer.Exit


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        # A cluster's job may have an ASCII locale, and subjects' names need not be ASCII.
        sys.stdout.reconfigure(errors="backslashreplace")
    if sys.stderr is sys.__stderr__ and sys.stderr is not None:
        sys.stderr = _LossyStream(sys.stderr)
    try:
        app(prog_name="erisk")
    except BrokenPipeError:
        # The reader, such as `head`, has what it wanted; keep the exit flush quiet too.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        sys.exit(141)
    except EriskError as error:
        _fail(error)
    except OSError as error:
        _fail(InputError(f"{error.filename}: {error.strerror}" if error.filename else str(error)))


def _fail(error: EriskError) -> None:
    print(f"error: {printable(str(error))}", file=sys.stderr)
    sys.exit(error.exit_code)
