"""Reading a team's saved pipeline, and storing it as plain data where that can be done."""

import io
import pickle
import sys
import warnings
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from types import BuiltinFunctionType, FunctionType
from typing import Any

from erisk_client.errors import InputError
from erisk_client.scorers.estimators import read_skops

OWN_CODE = "code of your own must be defined with def or class, in a module on PYTHONPATH"
_LIBRARIES = {"sklearn", "numpy", "scipy", "joblib", *sys.stdlib_module_names}


def read_pipeline(path: Path, allow_code: bool) -> Any:
    import joblib

    if not path.is_file():
        raise ValueError(f"{path}: no such file")
    is_skops = path.suffix.lower() == ".skops"
    if not is_skops and not allow_code:
        raise ValueError(
            f"{path} is taken for a pickle, and reading one can run code; "
            "pass --allow-code, or save the pipeline as a .skops file"
        )
    try:
        with _same_version(path):
            return read_skops(path, allow_code) if is_skops else joblib.load(path)
    except InputError:
        raise
    except Exception as error:
        cause = str(error) if isinstance(error, ValueError) else f"{type(error).__name__}: {error}"
        if isinstance(error, ModuleNotFoundError | AttributeError):
            cause += f"; {OWN_CODE}"
        raise InputError(f"{path}: cannot be read: {cause}") from error


@contextmanager
def _same_version(path: Path) -> Iterator[None]:
    """Under another scikit-learn, a pipeline can load and then score wrongly, without its idf."""
    import sklearn
    from sklearn.exceptions import InconsistentVersionWarning

    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", InconsistentVersionWarning)
        try:
            yield
        finally:  # The version also explains most failures to load.
            for each in caught:
                if isinstance(each.message, InconsistentVersionWarning):
                    _check_version(path, each.message.original_sklearn_version, sklearn.__version__)


def _check_version(path: Path, saved: str, installed: str) -> None:
    if saved.split(".")[:2] != installed.split(".")[:2]:
        raise InputError(
            f"{path}: was saved by scikit-learn {saved}, and may score wrongly under {installed}. "
            "Fit it again here, or install that version if it is 1.4 or later: "
            f"pip install scikit-learn=={saved}"
        )


def modules_named_by(pipeline: Any) -> list[str]:
    """A pickle holds only the names of functions and classes, so their code can change under it."""
    modules: set[str] = set()

    class Noting(pickle.Pickler):
        def reducer_override(self, value: Any) -> Any:
            if isinstance(value, type | FunctionType | BuiltinFunctionType) and value.__module__:
                modules.add(value.__module__)
            return NotImplemented

    Noting(io.BytesIO()).dump(pipeline)
    return sorted(name for name in modules if name.partition(".")[0] not in _LIBRARIES)


def save_as_data(pipeline: Any, path: Path) -> bool:
    """Whether it could be saved so that reading it runs no code."""
    import skops.io

    # skops gives each NumPy integer a file of its own, and would take minutes over a vocabulary.
    steps = pipeline.get_params().values() if hasattr(pipeline, "get_params") else []
    for step in steps:
        if isinstance(vocabulary := getattr(step, "vocabulary_", None), dict):
            vocabulary.update({term: int(column) for term, column in vocabulary.items()})
    try:
        skops.io.dump(pipeline, path, compression=zipfile.ZIP_DEFLATED, compresslevel=1)
        read_skops(path, allow_code=False)
    except Exception:
        path.unlink(missing_ok=True)
        return False
    return True
