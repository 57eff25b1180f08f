import inspect

import pytest

import erisk_client
from erisk_client import Writing, time_of

WITHOUT_EXAMPLE = {"State"}


@pytest.mark.parametrize("name", sorted(set(erisk_client.__all__) - WITHOUT_EXAMPLE))
def test_help_gives_the_parameters_and_an_example(name):
    public = getattr(erisk_client, name)
    assert "Example:" in public.__doc__
    if inspect.isfunction(public):
        for parameter in inspect.signature(public).parameters:
            assert parameter in public.__doc__.partition("Example:")[0], parameter


@pytest.mark.parametrize(
    ("date", "hour"),
    [
        ("2024-01-02T03:04:05.000+00:00", 3),
        ("2024-01-02 23:04:05-02:00", 1),
        ("1704164645", 3),
        ("2024-01-02", None),
        ("at 99:99", None),
        ("", None),
    ],
)
def test_a_writings_time_is_in_utc_and_a_day_alone_is_not_midnight(date, hour):
    time = time_of(Writing("a", date=date))
    assert (time and time.hour) == hour


def test_labels_of_the_wrong_type_are_named(quick_models, tmp_path):
    erisk_client.replay(erisk_client.synthetic_corpus(4, 2), quick_models, tmp_path / "a.db")
    with pytest.raises(erisk_client.EriskError, match="one path or a dict, not a list"):
        erisk_client.compare([tmp_path / "a.db"], ["labels.txt"])


@pytest.mark.parametrize("name", ["Scorer", "SubjectScorer", "Feature", "Vectors", "Policy"])
def test_a_base_class_has_only_documented_names(name, root):
    manual = (root / "docs" / "python.md").read_text()
    names = [each for each in dir(getattr(erisk_client, name)) if not each.startswith("__")]
    assert [each for each in names if f"`{each}" not in manual] == []
