"""The `audit` stage: rank the samples whose labels may be wrong."""

from pathlib import Path

from scenelab.datasets.manifest import read_duplicate_pairs, read_manifest, read_training_set
from scenelab.evaluation import audit
from scenelab.files import write_csv
from scenelab.methods.registry import METHODS, train_for_audit
from scenelab.params import Params
from scenelab.storage.features import open_features


def run_audit(params: Params, directory: Path, method: str) -> None:
    """Write results/audit.csv and results/out_of_fold.csv in the project `directory`.

    `method` is `sek` or `bow`, and selects the features and the classifier that judge the labels.
    That classifier is trained here, unless `train_sek` has already stored its predictions.
    """
    samples = read_manifest(directory / "data/manifest.csv")
    predictions = []
    if method == "sek":
        predictions = audit.read_out_of_fold_predictions(directory / "models/sek_held_out.csv")
    if not predictions:
        training = read_training_set(samples, directory / "data/folds.csv", "audit_fold")
        with open_features(directory / "features" / METHODS[method].features, samples) as features:
            trained = train_for_audit(method, features, training, params)
            predictions = audit.predict_held_out(trained, features, samples)

    training_paths = {sample.path for sample in samples if sample.split == "train"}
    out_of_fold = [prediction for prediction in predictions if prediction.path in training_paths]
    duplicate_pairs = read_duplicate_pairs(directory / "data/copies.csv")
    findings = audit.rank_findings(predictions, duplicate_pairs)
    write_csv(directory / "results/out_of_fold.csv", audit.OutOfFoldPrediction._fields, out_of_fold)
    write_csv(directory / "results/audit.csv", audit.Finding._fields, findings)
