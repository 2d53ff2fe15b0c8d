"""`scenelab.Classifier` and `scenelab.evaluate`."""

import pickle

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import GridSearchCV, cross_val_score

import scenelab
from scenelab.datasets.manifest import read_manifest
from scenelab.estimator import temporary_features
from scenelab.estimator.labels import encode_labels
from scenelab.extraction.network_extractor import NetworkExtractor
from scenelab.storage.pruning import list_entries
from tests.commands import BLUE, GREEN, RED, draw_colour_image, write_tagged_dataset
from tests.projects import read_metrics
from tests.tiny_pipeline import TINY_PARAMS, install_tiny_backbone

COLOURS_BY_LABEL = {10: RED, 2: BLUE}  # As text, 10 sorts before 2.


def create_classifier(**overrides):
    install_tiny_backbone()
    return scenelab.Classifier("paper", TINY_PARAMS | {"split.near_copies": False} | overrides)


def draw_arrays(seed, count=30):
    labels = np.array([10, 2] * (count // 2))
    images = [draw_colour_image(COLOURS_BY_LABEL[y], (seed, i)) for i, y in enumerate(labels)]
    return np.stack(images), labels


@pytest.fixture(scope="module")
def colour_classifier():
    return create_classifier().fit(*draw_arrays(seed=0))


@pytest.fixture
def manifest(tiny_project, dataset_directory):
    """The tiny project's samples, shuffled, so that the index is not the position."""
    table = pd.DataFrame(read_manifest(tiny_project / "data/manifest.csv"))
    table["path"] = [str(dataset_directory / path) for path in table["path"]]
    return table.sample(frac=1, random_state=0)


def test_pandas_columns_give_the_pipelines_model(tiny_project, manifest, tmp_path):
    training, test = manifest[manifest.split == "train"], manifest[manifest.split == "test"]
    classifier = scenelab.Classifier("paper", TINY_PARAMS).fit(training.path, training.label)
    classifier.save(tmp_path / "model.safetensors")
    expected_path = tiny_project / "models/sek.safetensors"
    assert (tmp_path / "model.safetensors").read_bytes() == expected_path.read_bytes()
    expected_labels = [result.label for result in scenelab.load(expected_path).predict(test.path)]
    assert classifier.predict(test[["path"]]).tolist() == expected_labels


def test_evaluate_reproduces_the_metrics_without_the_training_images(tiny_project, manifest):
    model_path = tiny_project / "models/sek.safetensors"
    with pytest.warns(UserWarning, match="Left out 18 of 24 images"):
        metrics = scenelab.evaluate(model_path, manifest.path, manifest.label)
    assert metrics == read_metrics(tiny_project, "sek") | {"skipped_images": 0}


def test_integer_labels_keep_their_type_and_order(colour_classifier):
    images, labels = draw_arrays(seed=1, count=4)
    assert colour_classifier.classes_.tolist() == [2, 10]
    assert colour_classifier.predict(images).tolist() == labels.tolist()
    assert colour_classifier.predict_proba(images).argmax(1).tolist() == [1, 0, 1, 0]
    assert colour_classifier.score(images, [10, 2, 2, 2], sample_weight=[1, 1, 2, 0]) == 0.5
    assert scenelab.evaluate(colour_classifier, images, labels.astype(float))["accuracy"] == 1


def test_probabilities_sum_to_one_for_an_unknown_image(colour_classifier):
    image = draw_colour_image(GREEN, seed=0)
    assert colour_classifier.model_.predict(image)[0].decision == "unknown"
    assert colour_classifier.predict_proba([image]).sum() == pytest.approx(1)


def test_groups_widen_the_interval(colour_classifier):
    images, labels = draw_arrays(seed=1)
    groups = np.arange(len(labels)) // 6
    labels[groups == 0] = labels[groups == 0][::-1]
    ungrouped, grouped = (
        np.ptp(scenelab.evaluate(colour_classifier, images, labels, value)["interval_95"])
        for value in (None, groups)
    )
    assert grouped > ungrouped


def test_clone_is_unfitted_and_a_pickle_predicts(colour_classifier):
    images, labels = draw_arrays(seed=1, count=2)
    assert pickle.loads(pickle.dumps(colour_classifier)).score(images, labels) == 1
    assert clone(colour_classifier).get_params() == colour_classifier.get_params()
    with pytest.raises(NotFittedError):
        clone(colour_classifier).predict(images)


def test_prediction_adds_no_training_features(colour_classifier):
    def measure_cache(kind):
        return sum(e.size_bytes for e in list_entries([kind]) if e.path.suffix == ".records")

    training_bytes, prediction_bytes = measure_cache("features"), measure_cache("predictions")
    classifier = pickle.loads(pickle.dumps(colour_classifier))  # It reopens the cache.
    classifier.predict(draw_arrays(seed=7, count=2)[0])
    assert measure_cache("features") == training_bytes
    assert measure_cache("predictions") > prediction_bytes


def test_cross_validation_and_grid_search_extract_each_image_once(colour_classifier, monkeypatch):
    image_counts = []
    extract_features = NetworkExtractor.extract_features

    def count_images(self, images, **options):
        image_counts.append(len(images))
        return extract_features(self, images, **options)

    monkeypatch.setattr(NetworkExtractor, "extract_features", count_images)
    images, labels = draw_arrays(seed=2, count=10)
    classifier = clone(colour_classifier)
    assert cross_val_score(classifier, images, labels, cv=5).tolist() == [1] * 5
    grid = {"params__sek__embedding": ["random"]}
    search = GridSearchCV(classifier, grid, cv=2, scoring="roc_auc").fit(images, labels)
    assert search.best_score_ == 1
    assert search.best_estimator_.model_.stored.info["settings"]["embedding"] == "random"
    assert sum(image_counts) == 10


def test_indicator_table_keeps_its_column_order(tmp_path):
    tags = write_tagged_dataset(tmp_path / "tags")
    paths = list(tags)
    columns = ("red", "never", "blue")
    table = pd.DataFrame({name: [float(name in tags[path]) for path in paths] for name in columns})
    table.loc[1, "red"] = np.nan
    classifier = create_classifier().fit(paths[:40], table[:40])
    assert classifier.classes_.tolist() == list(columns)
    assert classifier.predict(paths[40:]).tolist() == table[40:].to_numpy().tolist()
    assert classifier.score(paths[40:], [tags[path] for path in paths[40:]]) == 1
    metrics = scenelab.evaluate(classifier, paths[40:], table[40:].to_numpy())
    assert metrics["mean_average_precision"] == 1


@pytest.mark.parametrize(
    ("labels", "task", "expected_texts"),
    [
        ([["b", "a"], [], {"b"}], None, ["a;b", "none", "b"]),
        (["b; a", "none", "b"], None, ["a;b", "none", "b"]),
        ([[1, 0], [0, 0], [np.nan, 1]], None, ["0", "none", "1;?0"]),
        (
            pd.DataFrame({"sea": [1, 0, None]}, dtype="Int64"),
            "multilabel",
            ["sea", "none", "none;?sea"],
        ),
        (pd.DataFrame({"label": ["a", "b"]}), None, ["a", "b"]),
        (["a;b", "c"], "multiclass", ["a;b", "c"]),
        (pd.Series(["b", "a"], dtype="category"), None, ["b", "a"]),
    ],
)
def test_label_forms(labels, task, expected_texts):
    assert encode_labels(labels, task).texts == expected_texts


@pytest.mark.parametrize(
    ("images", "labels", "overrides", "expected_message"),
    [
        ("a.png", ["a", "b"], {}, "must be a sequence, not one str"),
        (["a.png"], ["a", "b"], {}, "1 images and 2 labels"),
        (["a.png", "a.png"], ["a", None], {}, "index 1 is missing"),
        (["a.png", "a.png"], ["a", "a"], {}, "two different labels"),
        (["a.png", "missing.png"], ["a", "b"], {}, r"index 1 \(missing.png\)"),
        (["a.png", "broken.png"], ["a", "b"], {}, r"index 1 \(broken.png\)"),
        (["a.png", "."], ["a", "b"], {}, "is a directory"),
        (["a.png", "a.png"], [["a"], ["b"]], {"task": "multiclass"}, "use task=multilabel"),
        (["a.png", "a.png"], [0, 1], {"task": "multilabel"}, "index 0 has 0"),
        (["a.png", "a.png"], np.array([[0, 2], [1, 0]]), {}, "2 in row 0"),
        (["a.png", "a.png"], [["none"], ["b"]], {}, "'none' can't name a label"),
        (["a.png", "a.png"], ["a", "b"], {"sed": 1}, "did you mean 'seed'"),
    ],
)
def test_invalid_input_is_named(tmp_path, monkeypatch, images, labels, overrides, expected_message):
    monkeypatch.chdir(tmp_path)
    draw_colour_image(RED, seed=0).save("a.png")
    (tmp_path / "broken.png").write_text("not an image")
    with pytest.raises(scenelab.ScenelabError, match=expected_message):
        create_classifier(**overrides).fit(images, labels)


def test_features_beyond_the_memory_limit_leave_no_file(cache, rng, monkeypatch):
    monkeypatch.setattr(temporary_features, "MAX_RESIDENT_BYTES", 100)
    rows = rng.normal(size=(20, 5, 3)).astype(np.float16)
    with temporary_features.store_temporarily(rows, {}) as features:
        np.testing.assert_array_equal(features[np.array([19, 0, 7])], rows[[19, 0, 7]])
        assert list(cache.iterdir()) == []
