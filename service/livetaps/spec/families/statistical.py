"""Rules that follow from running means and covariances: the Bayes classifier, and principal components."""

from livetaps.errors import Refused
from livetaps.spec.keys import MOST_COLUMNS, Algorithm, Spec, limit_weights
from livetaps.spec.kinds import REQUIRED, Integer, Key, Number, Several

KEYS = {
    "priors": Key(
        Several(Number(0.0, 1e15), MOST_COLUMNS),
        None,
        "how likely each class is, in proportion; by default as often as it has been seen",
    ),
    "components": Key(Integer(1, MOST_COLUMNS), 1, "how many principal components to track"),
}


def _settle_bayes(spec: Spec) -> None:
    if spec["dtype"].startswith("complex"):
        raise Refused("bayes takes real samples, so dtype must be float64 or float32")
    classes, priors, width = spec["classes"], spec["priors"], spec["taps"] * spec["inputs"]
    if priors is not None and len(priors) != classes:
        raise Refused(f"priors must have one entry for each of the {classes} classes, not {len(priors)}")
    if priors is not None and not any(priors):
        raise Refused("priors are all 0, but at least one class must be possible")
    limit_weights(classes * width * (width + 3), spec)


def _settle_pca(spec: Spec) -> None:
    components, width = spec["components"], spec["taps"] * spec["inputs"]
    if components > width:
        raise Refused(f"components must be at most taps × inputs, which is {width:,}, not {components:,}")
    limit_weights(width * (width + 3 * components + 68), spec)


ALGORITHMS = {
    "bayes": Algorithm(
        "classifies, with a Gaussian for each class",
        "bayes:Bayes",
        ("classes", "priors", "forget"),
        {"taps": 1, "classes": REQUIRED},
        _settle_bayes,
        ("taps", "classes", "priors"),
    ),
    "pca": Algorithm(
        "tracks the principal components of x, and needs no d",
        "pca:Pca",
        ("components", "forget"),
        {"taps": 1},
        _settle_pca,
        ("taps", "components"),
        reconstructs=True,
    ),
}
