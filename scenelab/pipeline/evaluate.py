"""The `evaluate` stage: score one method on the test split."""

from pathlib import Path

from scenelab.datasets.manifest import read_skipped
from scenelab.evaluation.metrics import evaluate_model
from scenelab.evaluation.results import write_results
from scenelab.methods.registry import METHODS, load_head
from scenelab.params import Params
from scenelab.pipeline.final_model import read_training_inputs
from scenelab.report.confusion import draw_confusion
from scenelab.report.terms import format_score
from scenelab.storage.features import open_features
from scenelab.storage.models import read_model


def run_evaluate(params: Params, directory: Path, method: str) -> None:
    """Write the metrics, predictions and confusion matrix of `method`, and print its score.

    Args:
        params: The project's parameters, none of which affects this stage.
        directory: The project's root. The outputs go to its results/<method>/.
        method: `sek` or `bow`.
    """
    samples, training, groups, unchecked_paths = read_training_inputs(directory)
    skipped_count = len(read_skipped(directory / "data/skipped.csv"))
    model = read_model(directory / f"models/{method}.safetensors")
    with open_features(directory / "features" / METHODS[method].features, samples) as features:
        results = evaluate_model(
            model,
            load_head(model),
            features,
            samples,
            skipped_count,
            groups=groups,
            unchecked_paths=unchecked_paths,
            training=training,
        )

    output_directory, title = directory / "results" / method, METHODS[method].title
    write_results(output_directory, results)
    draw_confusion(output_directory / "confusion.png", results, title)
    print(f"{title}: {format_score(results)}")
