"""The slow start of an `erisk` process, done once in the process that they are forked from."""

import numba

from erisk_client.versions import versions

versions()
numba.njit(lambda: 0)()  # Numba takes most of a second to start.
