"""The classifiers that a line-up can name, and how they are fitted and read back."""

import re
import warnings
import zipfile
from importlib import import_module
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np
from scipy.sparse import csr_matrix, issparse
from threadpoolctl import threadpool_limits

from erisk_client.model.arrays import Bools, Floats, Ints, Sparse

_ESTIMATORS: dict[str, tuple[str, dict[str, Any]]] = {
    "logistic": ("sklearn.linear_model.LogisticRegression", {"max_iter": 1000}),
    "svm": ("sklearn.svm.SVC", {}),
    "mlp": ("sklearn.neural_network.MLPClassifier", {"max_iter": 500}),
    "tree": ("sklearn.tree.DecisionTreeClassifier", {}),
    "forest": ("sklearn.ensemble.RandomForestClassifier", {}),
    "knn": ("sklearn.neighbors.KNeighborsClassifier", {"algorithm": "brute"}),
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
        with zipfile.ZipFile(path) as archive:
            found = _SAVED_BY.search(archive.read("schema.json"))
        if found is None or is_installed_sklearn(saved := found[1].decode()):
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


def checked_name(model: str) -> str:
    """A built-in classifier's name in any letter case, or a class as `package.Class`."""
    if "." in model and all(part.isidentifier() for part in model.split(".")):
        return model
    if (name := model.strip().casefold()) in _ESTIMATORS:
        return name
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

    estimator = _estimator(name, params, len(labels))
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
    """Support vectors, their weights and a bias, which give log-odds. No `gamma` means linear."""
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


def _estimator(name: str, params: dict[str, Any], examples: int) -> Any:
    """One of ours, or any class with scikit-learn's interface; seeded and kept to one thread."""
    path, defaults = _ESTIMATORS.get(name, (name, {}))
    module, _, attribute = path.rpartition(".")
    try:
        kind = getattr(import_module(module), attribute)
    except (ImportError, AttributeError) as error:
        raise ValueError(f"model: {name} cannot be imported: {error}") from error
    if not (isinstance(kind, type) and hasattr(kind, "fit") and hasattr(kind, "get_params")):
        raise ValueError(f"model: {name} is no class with scikit-learn's fit and get_params")

    params = defaults | params
    if "n_jobs" in params:
        raise ValueError("params: n_jobs would let the order of threads change the scores")
    if isinstance(by_class := params.get("class_weight"), dict):  # TOML's keys are text.
        params["class_weight"] = {int(label): weight for label, weight in by_class.items()}
    if name == "logistic":
        _rename_penalty(params, kind().get_params())
    if name == "svm" and params.get("probability"):
        raise ValueError("params: leave probability out; an SVM is always calibrated")
    # scikit-learn would fit, and fail only when asked for a score.
    if name == "knn" and int(params.setdefault("n_neighbors", min(5, examples))) > examples:
        raise ValueError(f"params: n_neighbors is more than the {examples} examples")
    if module.startswith("lightgbm"):
        params.setdefault("verbose", -1)  # Or it prints a line for every tree, among our results.

    estimator = kind(**params)
    settings = estimator.get_params()
    if "random_state" in settings and settings["random_state"] is None:
        estimator.set_params(random_state=0)
    if "n_jobs" in settings and not module.startswith("sklearn."):  # Its own default is one.
        estimator.set_params(n_jobs=1)
    return estimator


def _rename_penalty(params: dict[str, Any], known: dict[str, Any]) -> None:
    """scikit-learn 1.10 replaces `C` with `alpha`, which is 1 / C. A line-up may give either."""
    ours, other = ("alpha", "C") if "alpha" in known else ("C", "alpha")
    if other in params:
        given = params.pop(other)
        if ours in params or not isinstance(given, int | float) or given <= 0:
            raise ValueError("params: give either C or alpha, as a number above 0")
        params[ours] = 1 / given


def _calibrated(estimator: Any, labels: Bools, subjects: Ints) -> Any:
    """Adds a sigmoid, which is fitted on folds that keep each subject's rows together."""
    from sklearn.calibration import CalibratedClassifierCV
    from sklearn.model_selection import StratifiedGroupKFold

    folds = min(5, len(np.unique(subjects[labels])), len(np.unique(subjects[~labels])))
    if folds < 2:
        raise ValueError("calibrating its scores needs at least two subjects of each class")
    splits = list(StratifiedGroupKFold(folds).split(subjects, labels, subjects))
    return CalibratedClassifierCV(estimator, cv=splits, ensemble=False)
