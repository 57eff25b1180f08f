"""A round of unsl-2021-t1 with each of SQLite's journals: its time, and the bytes that it writes.

Both are measured on the same disk. `--shared FOLDER` adds a run on a real network disk.
"""

import sys

from benchmarks.workload import (
    even_corpus,
    live,
    options,
    per_round,
    t1_models,
    workspace,
)

_AS_IF_SHARED = [
    sys.executable,
    "-c",
    "from erisk_client.store import disk; disk.file_system = lambda db: 'nfs';"
    "from erisk_client.cli.main import main; main()",
]


def main():
    given = options(__doc__, rounds=30, shared="")
    ways = {"write-ahead log": {}, "rollback journal": {"program": _AS_IF_SHARED}}
    if given.shared:
        ways[given.shared] = {"db_folder": given.shared}
    with workspace(given.dir) as folder:
        models = t1_models(given.data, folder)
        print(f"{'':20}{'subjects':>9}{'s a round':>11}{'MB a round':>12}")
        for subjects in (2348, 50):
            corpus = even_corpus(given.data, folder, subjects, given.rounds)
            for name, way in ways.items():
                seconds, written = per_round(live(corpus, models, **way), 2, given.rounds - 2)
                print(f"{name:20}{subjects:9,}{seconds:11.3f}{written / 1e6:12.1f}", flush=True)


if __name__ == "__main__":
    main()
