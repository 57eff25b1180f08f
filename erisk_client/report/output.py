"""Where a result may be saved, and self-contained pages."""

from pathlib import Path
from typing import Any

from erisk_client.errors import InputError
from erisk_client.files import check_output
from erisk_client.report.tables import duration, heading
from erisk_client.store.disk import belongs_to
from erisk_client.terminal import printable


def check_free(path: Path, db: Path, force: bool, page: str | None = None) -> None:
    """Refuses to replace a file unasked, unless it is an earlier `page` of the same command."""
    if not path.parent.is_dir():
        raise InputError(f"{path}: the folder {path.parent} does not exist")
    if belongs_to(db, path):
        raise InputError(f"{path} belongs to the campaign itself; choose another name")
    if page and path.is_file():
        mark = f'<meta name="generator" content="erisk {page}">'.encode()
        with path.open("rb") as file:
            force = force or mark in file.read(1000)
    check_output(path, force)


def render_page(page: str, **values: Any) -> bytes:
    """Every value is escaped, and the page may load and run nothing."""
    # Not at the top, since `erisk export` needs no page.
    from jinja2 import Environment, PackageLoader, StrictUndefined

    environment = Environment(
        loader=PackageLoader("erisk_client.report"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"printable": printable, "heading": heading, "duration": duration}
    return environment.get_template(f"{page}.html").render(page=page, **values).encode()
