"""The classifiers that a line-up can name, and how they are fitted and read back."""

import re
import warnings
import zipfile
from difflib import get_close_matches
from importlib import import_module
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np
from scipy.sparse import csr_matrix, issparse
from threadpoolctl import threadpool_limits

from erisk_client.model.arrays import Bools, Floats, Ints, Sparse

_ESTIMATORS: dict[str, tuple[str, str, dict[str, Any]]] = {
    "logistic": ("linear_model", "LogisticRegression", {"max_iter": 1000, "random_state": 0}),
    "svm": ("svm", "SVC", {}),
    "mlp": ("neural_network", "MLPClassifier", {"max_iter": 500, "random_state": 0}),
    "tree": ("tree", "DecisionTreeClassifier", {"random_state": 0}),
    "forest": ("ensemble", "RandomForestClassifier", {"random_state": 0}),
    "knn": ("neighbors", "KNeighborsClassifier", {"algorithm": "brute"}),
}

_SAVED_BY = re.compile(rb'"_sklearn_version": \{[^}]*?"content": "\\"([\w.]+)')
_LARGEST_KERNEL = 10_000  # Rows. Their kernel takes 800 MB.

# Beyond scikit-learn's estimators, which skops trusts, what ours are made of.
_TRUSTED = [
    "scipy.sparse._csr.csr_matrix",
    "sklearn.calibration._CalibratedClassifier",
    "sklearn.calibration._SigmoidCalibration",
    "sklearn.neural_network._stochastic_optimizers.AdamOptimizer",
    "sklearn.neural_network._stochastic_optimizers.SGDOptimizer",
    "sklearn.tree._tree.Tree",
]


def read_skops(path: Path, allow_code: bool) -> Any:
    """An estimator. Unless code is allowed, it must be made of types that are known to be safe."""
    import skops.io
    from skops.io.exceptions import UntrustedTypesFoundException

    try:
        try:
            return skops.io.load(path, _TRUSTED)
        except UntrustedTypesFoundException:
            named = skops.io.get_untrusted_types(file=path)
        if allow_code:
            return skops.io.load(path, named)
    except Exception as error:
        saved = _saved_by(path)
        if saved is None or is_installed_sklearn(saved):
            raise
        raise ValueError(
            f"it was saved by scikit-learn {saved}, and {version('scikit-learn')} cannot read it. "
            f"Train it again here, or: pip install scikit-learn=={saved}"
        ) from error
    first = min(set(named) - set(_TRUSTED))
    raise ValueError(f"it names code ({first}), which would be run; pass --allow-code")


def is_installed_sklearn(saved: str) -> bool:
    """Whether this is the installed version of scikit-learn, bar its last number."""
    return saved.split(".")[:2] == version("scikit-learn").split(".")[:2]


def _saved_by(path: Path) -> str | None:
    """The version of scikit-learn that an estimator in a skops file has in its state."""
    with zipfile.ZipFile(path) as archive:
        found = _SAVED_BY.search(archive.read("schema.json"))
    return found[1].decode() if found else None


def checked_name(model: str) -> str:
    """A built-in classifier's name in any letter case, or a class as `package.Class`."""
    if "." in model and all(part.isidentifier() for part in model.split(".")):
        return model
    name = model.strip().casefold()
    if name in _ESTIMATORS:
        return name
    if close := get_close_matches(name, _ESTIMATORS, 1):
        raise ValueError(f"unknown model {model!r}; did you mean {close[0]!r}?")
    raise ValueError(
        f"unknown model {model!r}; there are: {', '.join(_ESTIMATORS)}, "
        'or a class that can be imported, such as "xgboost.XGBClassifier"'
    )


def fit_estimator(
    name: str, params: dict[str, Any], rows: Floats | Sparse, labels: Bools, subjects: Ints
) -> Any:
    """A fitted estimator that has `predict_proba`. `subjects` says whose each row is."""
    from sklearn.exceptions import ConvergenceWarning
    from sklearn.utils.validation import has_fit_parameter

    estimator = _imported(name, params) if "." in name else _built_in(name, params, len(labels))
    options = {}
    # A subject weighs the same however many of its prefixes are among the rows.
    weights = 1 / np.bincount(subjects)[subjects]
    if has_fit_parameter(estimator, "sample_weight") and (weights < 1).any():
        options["sample_weight"] = weights
        if name == "logistic" and estimator.class_weight == "balanced":
            # By the rows' weights, which scikit-learn heeds only from 1.7 on.
            totals = np.bincount(labels, weights)
            estimator.set_params(class_weight=dict(enumerate(totals.mean() / totals)))
    if not hasattr(estimator, "predict_proba"):
        estimator = _calibrated(estimator, labels, subjects)
    with (
        warnings.catch_warnings(action="ignore", category=ConvergenceWarning),
        threadpool_limits(1),  # Or the last bits would depend on the cores at hand.
    ):
        try:
            estimator.fit(rows, labels.astype(int) if "." in name else labels, **options)
        except TypeError as error:
            if issparse(rows) and "dense" in str(error):
                raise ValueError(f"{name} cannot read tfidf's sparse rows; use lsa") from error
            raise
    return estimator


def fit_svm(
    params: dict[str, Any], gamma: float | None, rows: Sparse, labels: Bools, subjects: Ints
) -> tuple[Sparse, Floats, float]:
    """Services vectors, their weights and a bias, which give log-odds. No `gamma` means linear."""
    from sklearn.metrics.pairwise import linear_kernel, rbf_kernel

    examples = rows
    if rows.shape[0] <= _LARGEST_KERNEL:
        # libsvm would compute it slowly, and again for each fold of the calibration.
        examples = linear_kernel(rows) if gamma is None else rbf_kernel(rows, gamma=gamma)
        params = params | {"kernel": "precomputed"}
    (calibrated,) = fit_estimator("svm", params, examples, labels, subjects).calibrated_classifiers_
    svm, (platt,) = calibrated.estimator, calibrated.calibrators
    weights = -platt.a_ * csr_matrix(svm.dual_coef_).toarray()[0]
    return rows[svm.support_], weights, -(platt.a_ * svm.intercept_[0] + platt.b_)


def gamma_of(params: dict[str, Any], rows: Sparse) -> float | None:
    """As scikit-learn's SVC works it out, or None if the kernel is linear."""
    gamma = params.get("gamma", "scale")
    if params.get("kernel") == "linear":
        return None
    if isinstance(gamma, int | float):
        return float(gamma)
    variance = rows.multiply(rows).mean() - rows.mean() ** 2 if gamma == "scale" else 1
    return float(1 / (rows.shape[1] * variance)) if variance else 1.0


def _built_in(name: str, params: dict[str, Any], examples: int) -> Any:
    module, kind, defaults = _ESTIMATORS[name]
    estimator = getattr(import_module(f"sklearn.{module}"), kind)(**defaults)
    if name == "logistic":
        params = _with_penalty_for(estimator, params)
    if unknown := params.keys() - estimator.get_params():
        raise ValueError(f"params: scikit-learn's {kind} has no {min(unknown)!r}")
    if params.get("probability"):
        raise ValueError("params: leave probability out; an SVM is always calibrated")
    estimator.set_params(**_checked(params))
    # scikit-learn would fit, and fail only when asked for a score.
    if name == "knn" and int(estimator.n_neighbors) > examples:
        if "n_neighbors" in params:
            raise ValueError(f"params: n_neighbors is more than the {examples} examples")
        estimator.set_params(n_neighbors=examples)
    return estimator


def _imported(name: str, params: dict[str, Any]) -> Any:
    """Any class with scikit-learn's interface. It is seeded and kept to one thread."""
    module, _, attribute = name.rpartition(".")
    try:
        kind = getattr(import_module(module), attribute)
    except (ImportError, AttributeError) as error:
        raise ValueError(f"model: {name} cannot be imported: {error}") from error
    if not (isinstance(kind, type) and hasattr(kind, "fit") and hasattr(kind, "get_params")):
        raise ValueError(f"model: {name} is no class with scikit-learn's fit and get_params")
    if module.startswith("lightgbm"):
        params = {"verbose": -1} | params  # Or it prints a line for every tree, among our results.
    estimator = kind(**_checked(params))
    if not hasattr(estimator, "predict_proba") and not hasattr(estimator, "decision_function"):
        raise ValueError(f"model: {name} has neither predict_proba nor decision_function")
    settings = estimator.get_params()
    if "random_state" in settings and settings["random_state"] is None:
        estimator.set_params(random_state=0)
    if "n_jobs" in settings and not module.startswith("sklearn."):  # Its own default is one.
        estimator.set_params(n_jobs=1)
    return estimator


def _checked(params: dict[str, Any]) -> dict[str, Any]:
    if "n_jobs" in params:
        raise ValueError("params: n_jobs would let the order of threads change the scores")
    if isinstance(by_class := params.get("class_weight"), dict):  # TOML's keys are text.
        return params | {"class_weight": {int(label): w for label, w in by_class.items()}}
    return params


def _with_penalty_for(regression: Any, params: dict[str, Any]) -> dict[str, Any]:
    """scikit-learn 1.10 replaces `C` with `alpha`, which is 1 / C. A line-up may give either."""
    ours, other = ("alpha", "C") if "alpha" in regression.get_params() else ("C", "alpha")
    if other not in params:
        return params
    if ours in params:
        raise ValueError("params: give C or alpha, not both")
    params = dict(params)
    given = params.pop(other)
    if not isinstance(given, int | float) or given <= 0:
        raise ValueError(f"params: {other} must be a number above 0, not {given!r:.40}")
    return params | {ours: 1 / given}


def _calibrated(estimator: Any, labels: Bools, subjects: Ints) -> Any:
    """Adds a sigmoid, which is fitted on folds that keep each subject's rows together."""
    from sklearn.calibration import CalibratedClassifierCV
    from sklearn.model_selection import StratifiedGroupKFold

    folds = min(5, len(np.unique(subjects[labels])), len(np.unique(subjects[~labels])))
    if folds < 2:
        raise ValueError("calibrating its scores needs at least two subjects of each class")
    splits = list(StratifiedGroupKFold(folds).split(subjects, labels, subjects))
    return CalibratedClassifierCV(estimator, cv=splits, ensemble=False)
