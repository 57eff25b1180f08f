import doctest

import pytest

from erisk_client.data import corpus, writing
from erisk_client.features import cleaning


@pytest.mark.parametrize("module", [corpus, writing, cleaning])
def test_the_examples_in_docstrings_are_right(module):
    failed, tried = doctest.testmod(module)
    assert tried and not failed
