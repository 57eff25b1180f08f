"""Small files that would fill the memory are refused, in a process that cannot have much."""

import gzip
import random
import subprocess
import sys

import pytest

CAPPED = """
import resource, sys
from pathlib import Path
from erisk_client.corpus.read import read_corpus
from erisk_client.errors import InputError
from erisk_client.lineup.settings import parse_toml

resource.setrlimit(resource.RLIMIT_DATA, (10**9, 10**9))
resource.setrlimit(resource.RLIMIT_CPU, (20, 20))
path = Path(sys.argv[1])
try:
    parse_toml(path.read_text()) if path.suffix == ".toml" else read_corpus([path])
except (InputError, ValueError) as error:
    print(error)
"""
WRITING = b"<INDIVIDUAL><WRITING><TEXT>"


def flood(start, unit, noise=0):
    """About 400 MB, gzipped. With `noise`, it packs less well, as real text does."""
    padding = bytes(random.Random(0).choices(b" \t", k=noise))
    return gzip.compress(start) + gzip.compress(unit * (4_000_000 // len(unit)) + padding) * 100


CASES = {
    "objects.json.gz": (lambda: flood(b"[", b"{},"), "times its size"),
    "objects.json": (lambda: b"[" + b"{}," * 11_000_000 + b"{}]", "values"),
    "line.jsonl.gz": (lambda: flood(b'{"text": [', b"{},", 40_000), "over 64,000,000 bytes"),
    "elements.xml.gz": (lambda: flood(b"<INDIVIDUAL>", b"<a/>"), "writings"),
    "writings.xml.gz": (lambda: flood(b"<INDIVIDUAL>", b"<WRITING/>", 40_000), "writings"),
    "nested.xml.gz": (lambda: flood(WRITING, b"<a/>", 40_000), "an element is over"),
    "lines.csv.gz": (lambda: flood(b"subject,text\n", b"s," + b"x" * 99_999 + b"\n"), "its size"),
    "commas.csv.gz": (lambda: gzip.compress(b"," * 19_000_000), "no header"),
    "key.toml": (lambda: b"a." * 30_000 + b"a = 1", "dotted parts"),
    "quoted.toml": (lambda: b"x = {" + b'"a\\"" . \'b\'.' * 9_000 + b"a = 1}", "dotted parts"),
}


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces the cap on memory")
@pytest.mark.parametrize("name", CASES)
def test_a_flood_is_refused_within_a_gigabyte(tmp_path, name):
    content, cause = CASES[name]
    (tmp_path / name).write_bytes(content())
    command = [sys.executable, "-c", CAPPED, tmp_path / name]
    done = subprocess.run(command, capture_output=True, text=True)
    assert cause in done.stdout, done.stderr


def test_long_cells_are_read_without_changing_the_limit_for_other_code(tmp_path):
    (tmp_path / "a.csv").write_text("subject,text\ns," + "x" * 200_000)
    program = (
        "import csv, pathlib; before = csv.field_size_limit()\n"
        "from erisk_client.corpus.read import read_corpus\n"
        "(writing,) = read_corpus([pathlib.Path('a.csv')]).histories['s']\n"
        "assert (len(writing.text), csv.field_size_limit()) == (200_000, before)"
    )
    subprocess.run([sys.executable, "-c", program], cwd=tmp_path, check=True)
