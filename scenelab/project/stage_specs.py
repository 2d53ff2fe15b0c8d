"""The specification of every DVC stage, from which each dvc.yaml is generated.

After editing it, run `python -m scenelab.project.dvc_file` to regenerate this repository's
dvc.yaml. Users get the change through `scenelab upgrade`.
"""

from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

from scenelab.methods.registry import METHODS

MANIFEST = "data/manifest.csv"
FOLDS = "data/folds.csv"
GROUPS = "data/groups.csv"
DECODING = "data/decoding.json"
SKIPPED = "data/skipped.csv"
DUPLICATES = "data/copies.csv"
CORRECTED = "data/corrected.csv"
UNCHECKED = "data/unchecked.csv"
SOURCE_DIGESTS = "data/sources.txt"
VOCABULARY = "models/vocabulary.safetensors"
AUDIT = "results/audit.csv"
SEK_HELD_OUT = "models/sek_held_out.csv"
SEK_MODEL = "models/sek.safetensors"
SEK_FEATURES = f"features/{METHODS['sek'].features}"
BOW_FEATURES = f"features/{METHODS['bow'].features}"

DECODING_SOURCES = ("images.py", "imaging")
NETWORK_SOURCES = ("backbones", "backends")
MANIFEST_SOURCE = "datasets/manifest.py"
# What `pipeline.final_model.read_training_inputs` reads, and the code that interprets it.
TRAINING_INPUTS = (MANIFEST, FOLDS, GROUPS, UNCHECKED)
TRAINING_SOURCES = (
    "pipeline/final_model.py",
    "evaluation",
    "tasks",
    MANIFEST_SOURCE,
    "datasets/label_sets.py",
    "datasets/splits.py",
    "storage",
)


class Plot(NamedTuple):
    """A CSV output that git tracks and `dvc plots` draws."""

    path: str
    x: str
    y: str
    template: str | None = None


class StageSpec(NamedTuple):
    """One stage, which runs `stages/<name>.py`. Paths are relative to the project directory."""

    name: str
    # The code that can change the outputs, relative to `scenelab/`, besides `pipeline/<name>.py`.
    # Users' projects depend on the installed version instead.
    sources: Sequence[str]
    outputs: Sequence[str]  # Stored in DVC's cache, and ignored by git.
    inputs: Sequence[str] = ()
    params: Sequence[str] = ()
    metrics: Sequence[str] = ()  # Tracked by git.
    plots: Sequence[Plot] = ()
    arguments: Sequence[str] = ()
    always_changed: bool = False
    # DVC runs the stage once for each entry, substituting `${key}` and `${item.<name>}`.
    foreach: Mapping[str, Mapping[str, str]] | None = None


PREPARE = StageSpec(
    "prepare",
    params=["dataset", "task", "seed", "split", "classes"],
    sources=[
        "pipeline/sources.py",
        "report/dataset_location.py",
        "datasets",
        "tasks",
        "storage",
        *DECODING_SOURCES,
    ],
    outputs=[
        MANIFEST,
        FOLDS,
        GROUPS,
        DECODING,
        SKIPPED,
        DUPLICATES,
        CORRECTED,
        UNCHECKED,
        SOURCE_DIGESTS,
    ],
    # The stage detects changed images itself: DVC misses one whose size and mtime are unchanged.
    always_changed=True,
)

EXTRACT = StageSpec(
    "extract",
    inputs=[MANIFEST, DECODING],
    params=["extract"],
    sources=[
        "extraction",
        *NETWORK_SOURCES,
        MANIFEST_SOURCE,
        "storage",
        *DECODING_SOURCES,
        "pyramid.py",
    ],
    outputs=[SEK_FEATURES],
)

TRAIN_SEK = StageSpec(
    "train_sek",
    inputs=[*TRAINING_INPUTS, SEK_FEATURES],
    params=["task", "seed", "M", "sek", "classes", "accept"],
    sources=[
        "methods/sek",
        *TRAINING_SOURCES,
        *NETWORK_SOURCES,
        "pyramid.py",
    ],
    outputs=[SEK_MODEL, SEK_HELD_OUT],
    plots=[Plot("results/sek/training.csv", x="step", y="loss")],
)

LEARN_VOCABULARY = StageSpec(
    "vocabulary",
    inputs=[MANIFEST, DECODING],
    params=[
        "seed",
        "bow.sift",
        "bow.scales",
        "bow.max_side",
        "bow.words",
        "bow.sample_rate",
        "bow.sample_cap",
        "bow.encoding",
    ],
    sources=["methods/bow", MANIFEST_SOURCE, "storage", *DECODING_SOURCES, "pyramid.py"],
    outputs=[VOCABULARY],
)

ENCODE = StageSpec(
    "encode",
    inputs=[MANIFEST, DECODING, VOCABULARY],
    params=["bow.levels", "bow.edges"],
    sources=[
        "methods/bow",
        "extraction",
        MANIFEST_SOURCE,
        "storage",
        *DECODING_SOURCES,
        "pyramid.py",
    ],
    outputs=[BOW_FEATURES],
)

TRAIN_BOW = StageSpec(
    "train_bow",
    inputs=[*TRAINING_INPUTS, VOCABULARY, BOW_FEATURES],
    params=["task", "seed", "bow.kernel", "accept"],
    sources=["methods/bow", *TRAINING_SOURCES, "backbones/registry.py"],
    outputs=["models/bow.safetensors"],
    plots=[Plot("results/bow/training.csv", x="C", y="validation_accuracy")],
)

TRAINING_STAGES = {"sek": [EXTRACT, TRAIN_SEK], "bow": [LEARN_VOCABULARY, ENCODE, TRAIN_BOW]}


def list_supported_methods(task: str) -> list[str]:
    """Return the keys of `METHODS` that can be trained for `task`."""
    return [name for name, method in METHODS.items() if task in method.tasks]


def build_stage_specs(methods: Collection[str]) -> list[StageSpec]:
    """Return the stages of a pipeline that trains `methods`, in execution order.

    Args:
        methods: One or more keys of `METHODS`, in any order.
    """
    ordered_methods = [method for method in METHODS if method in methods]
    specs = [PREPARE]
    for method in ordered_methods:
        specs += TRAINING_STAGES[method]
    specs.append(_build_evaluate_spec(ordered_methods))
    specs.append(_build_audit_spec(ordered_methods[0]))
    specs.append(_build_report_spec(ordered_methods))
    return specs


def _build_evaluate_spec(methods: Sequence[str]) -> StageSpec:
    return StageSpec(
        "evaluate",
        foreach={method: {"features": METHODS[method].features} for method in methods},
        arguments=["${key}"],
        inputs=[
            *TRAINING_INPUTS,
            SKIPPED,
            "features/${item.features}",
            "models/${key}.safetensors",
        ],
        sources=[
            "report/confusion.py",
            "report/formatting.py",
            "report/terms.py",
            "methods/${key}",
            *TRAINING_SOURCES,
            "backbones/registry.py",
        ],
        outputs=["results/${key}/confusion.png"],
        metrics=["results/${key}/metrics.json"],
        plots=[
            Plot("results/${key}/predictions.csv", x="predicted", y="label", template="confusion")
        ],
    )


def _build_audit_spec(method: str) -> StageSpec:
    inputs = [MANIFEST, FOLDS, DUPLICATES, f"features/{METHODS[method].features}"]
    if method == "sek":
        inputs.append(SEK_HELD_OUT)
    return StageSpec(
        "audit",
        arguments=[method],
        inputs=inputs,
        params=["task", "seed", "classes"],
        sources=[
            f"methods/{method}",
            *TRAINING_SOURCES,
            *NETWORK_SOURCES,
        ],
        outputs=[AUDIT, "results/out_of_fold.csv"],
    )


def _build_report_spec(methods: Sequence[str]) -> StageSpec:
    inputs = [MANIFEST, GROUPS, DECODING, SKIPPED, CORRECTED, UNCHECKED, SOURCE_DIGESTS, AUDIT]
    if "sek" in methods:  # For the evidence maps.
        inputs += [SEK_FEATURES, SEK_MODEL]
    for method in methods:
        inputs += [f"results/{method}/metrics.json", f"results/{method}/predictions.csv"]
    return StageSpec(
        "report",
        arguments=methods,
        inputs=inputs,
        params=["dataset"],
        sources=[
            "report",
            "web",
            "evaluation",
            "methods/sek",
            "tasks",
            "backbones/registry.py",
            "datasets",
            "storage",
            *DECODING_SOURCES,
        ],
        outputs=["results/report.html"],
    )
