"""Suggestions, selection and estimates on generated embeddings, and reading `labels.csv`."""

import numpy as np
import pytest

from scenelab.errors import ScenelabError
from scenelab.recipes import build_params
from scenelab.retrieval.acquisition import (
    draw_priority_sample,
    maximize_coverage,
    select_covering_rows,
)
from scenelab.retrieval.embeddings import EmbeddingTable, normalize_embeddings
from scenelab.retrieval.labels import ImageLabels, read_labels
from scenelab.retrieval.learner import ActiveLearner
from tests.embedding_index import COLOURS, WIDTH, install_colour_backbone

IDENTITY = {"settings": build_params().extract.model_dump(), "weights": "colours"}
CLASSES = ["blue", "green", "red"]
PATHS = ["a.jpg", "b.jpg", "c.jpg", "day 2/é.jpg"]


@pytest.fixture(autouse=True)
def _colour_backbone(monkeypatch):
    install_colour_backbone(monkeypatch)


def create_table(counts, noise_std=0.1, identity=IDENTITY):
    """Return a table of the paths `<colour>/<number>`, embedded as their colours plus noise."""
    paths = [f"{colour}/{number}" for colour, count in counts.items() for number in range(count)]
    embeddings = np.zeros((len(paths), WIDTH))
    embeddings[:, :20] = np.random.default_rng(0).normal(0, noise_std, (len(paths), 20))
    embeddings[:, :3] += [COLOURS[get_colour(path)] for path in paths]
    table = EmbeddingTable(paths, identity)
    table.put_embeddings(np.arange(len(paths)), embeddings)
    return table


def get_colour(path):
    return path.partition("/")[0]


def label_by_colour(paths, split="train"):
    return {path: ImageLabels((get_colour(path),), split) for path in paths}


def label_screens(table, screen_count):
    labels = {}
    for _ in range(screen_count):
        screen = ActiveLearner(table, "multiclass", labels, CLASSES).select_screen(12)
        labels |= label_by_colour(screen.train_paths) | label_by_colour(screen.test_paths, "test")
    return labels


def test_stored_embeddings_keep_cosines_to_four_decimals(rng):
    embeddings = rng.normal(size=(50, WIDTH)).astype(np.float16)
    table = EmbeddingTable(list(map(str, range(50))), {})
    table.put_embeddings(np.arange(50), embeddings)
    expected, actual = normalize_embeddings(embeddings), table.get_embeddings(np.arange(50))
    np.testing.assert_allclose(actual @ expected.T, expected @ expected.T, atol=5e-5)


def test_lazy_coverage_picks_equal_the_exhaustive_greedy_picks(rng):
    points, weights = normalize_embeddings(rng.normal(size=(60, 5))), rng.random(57)
    candidates, covering = points[3:], points[:3]
    squared_distances = np.square(candidates[:, None] - points).sum(2)
    kernel = np.exp(-squared_distances / squared_distances[:, 3:].mean())
    expected = []
    for _ in range(10):
        coverage = kernel[:, [0, 1, 2, *(3 + index for index in expected)]].max(1, keepdims=True)
        expected.append((weights @ np.maximum(kernel[:, 3:], coverage)).argmax())
    assert maximize_coverage(candidates, weights, covering, 10) == expected


def test_priority_sample_favours_heavy_items_and_keeps_the_total_weight(rng):
    weights = np.where(rng.random(20_000) < 0.01, 100.0, 1.0)
    indices, sample_weights = draw_priority_sample(weights, 1000)
    assert set(np.flatnonzero(weights > 1)) <= set(indices)
    assert sample_weights.sum() == pytest.approx(weights.sum(), rel=0.05)


def test_selection_over_several_rounds_repeats_no_row_even_if_all_are_identical():
    table = create_table({"red": 300}, noise_std=0)
    picks = select_covering_rows(table, np.arange(300), np.ones(300), np.zeros(0, int), 400)
    assert sorted(picks) == list(range(300))


def test_selection_reaches_a_rare_class_within_a_few_picks():
    table = create_table({"red": 100, "green": 100, "blue": 6})
    assert "blue" in map(get_colour, ActiveLearner(table, "multiclass", {}).select_next(4))


def test_selection_favours_images_that_the_classifier_gets_wrong():
    table = create_table(dict.fromkeys(CLASSES, 200), noise_std=0.35)
    learner = ActiveLearner(table, "multiclass", label_screens(table, 2))

    def compute_error_rate(paths):
        suggestions = learner.suggest_labels(paths)
        return np.mean(
            [s.labels != (get_colour(p),) for p, s in zip(paths, suggestions, strict=True)]
        )

    assert compute_error_rate(learner.select_next(60)) > 2 * compute_error_rate(table.paths) > 0


def test_suggestions_come_from_names_until_labels_overrule_them():
    table = create_table(dict.fromkeys(CLASSES, 10))
    paths = ["red/9", "blue/9", "unknown"]

    def suggest_labels(labels, classes):
        suggestions = ActiveLearner(table, "multiclass", labels, classes).suggest_labels(paths)
        return [suggestion and suggestion.labels[0] for suggestion in suggestions]

    assert suggest_labels({}, []) == suggest_labels({}, ["red"]) == [None] * 3
    assert suggest_labels({}, CLASSES) == ["red", "blue", None]
    assert suggest_labels(label_by_colour(["red/0", "green/0"]), ["Red", "blue"]) == [
        "red",
        "blue",
        None,
    ]
    swapped_labels = {f"red/{number}": ImageLabels(("blue",)) for number in range(4)}
    swapped_labels |= {f"blue/{number}": ImageLabels(("red",)) for number in range(4)}
    assert suggest_labels(swapped_labels, []) == ["blue", "red", None]


def test_backbone_without_a_text_encoder_suggests_only_labelled_classes():
    table = create_table(dict.fromkeys(CLASSES, 5), identity={"settings": {}})
    assert ActiveLearner(table, "multiclass", {}, CLASSES).suggest_labels(["red/4"]) == [None]
    learner = ActiveLearner(table, "multiclass", label_by_colour(["red/0", "blue/0"]), CLASSES)
    (suggestion,) = learner.suggest_labels(["red/4"])
    assert (suggestion.labels, list(suggestion.probabilities)) == (("red",), ["blue", "red"])


def test_multilabel_suggestions_and_score():
    table = create_table(dict.fromkeys(COLOURS, 8))
    label_sets = {"red": ("red",), "green": ("green",), "blue": (), "yellow": ("green", "red")}
    labels = {p: ImageLabels(label_sets[get_colour(p)]) for p in table.paths if p[-1] < "6"}
    labels["yellow/6"] = ImageLabels(("red",), "test")
    labels["yellow/7"] = ImageLabels(("red",), "test", unlabelled=("green",))
    labels["blue/6"] = ImageLabels((), "test")
    learner = ActiveLearner(table, "multilabel", labels)
    suggestions = learner.suggest_labels([f"{colour}/7" for colour in label_sets])
    assert [suggestion.labels for suggestion in suggestions] == list(label_sets.values())
    assert learner.estimate_score()[:2] == ("f1", pytest.approx((2 / 3 + 1 + 1) / 3))
    assert len(learner.select_next(9)) == 5


def test_test_split_is_a_fixed_quarter_that_labels_do_not_influence():
    table = create_table(dict.fromkeys(CLASSES, 40), noise_std=0.4)
    labels = label_screens(table, 4)
    test_paths = [path for path, item in labels.items() if item.split == "test"]
    assert len(labels) == 48
    assert test_paths == table.order.draw_sample(12)
    assert test_paths == ActiveLearner(table, "multiclass", {}).select_test(12)
    assert len(label_screens(table, 10)) == 120


def test_selection_spares_the_reserved_images_once_there_is_a_test_split():
    table = create_table(dict.fromkeys(CLASSES, 40))
    reserved_paths = set(np.array(table.paths)[table.order.is_reserved])
    assert reserved_paths & set(ActiveLearner(table, "multiclass", {}).select_next(40))
    labels = label_by_colour(table.order.draw_sample(1), "test")
    assert reserved_paths.isdisjoint(ActiveLearner(table, "multiclass", labels).select_next(40))


def test_images_that_are_excluded_or_not_embedded_are_not_selected():
    table = create_table({"red": 10, "blue": 10})
    table.is_embedded[15:] = False
    learner = ActiveLearner(table, "multiclass", label_by_colour(["red/0", "blue/9"]))
    assert sorted(learner.select_next(99, ["red/1"])) == sorted(table.paths[2:15])
    assert learner.suggest_labels(["blue/8"]) == [None]


def test_estimate_uses_only_test_images_that_are_independent_of_training():
    table = create_table({"red": 12, "blue": 12})
    labels = label_by_colour(["red/0", "blue/0"])
    assert ActiveLearner(table, "multiclass", labels).estimate_score() is None
    labels |= label_by_colour([f"red/{number}" for number in range(1, 11)], "test")
    labels |= {path: ImageLabels(("red",), "test") for path in ("blue/1", "blue/2")}
    table.order.representatives[[1, 3]] = [0, 2]  # Of a training image, and of a test image.
    metric, score, interval, sample_count = ActiveLearner(
        table, "multiclass", labels
    ).estimate_score()
    assert (metric, score, sample_count) == ("accuracy", 0.8, 10)
    assert interval == pytest.approx((0.490, 0.943), abs=1e-3)


def test_plateau_is_reported_only_once_labels_stop_changing_the_suggestions():
    table = create_table(dict.fromkeys(CLASSES, 40))
    assert ActiveLearner(table, "multiclass", label_screens(table, 1)).measure_progress() is None
    labels = label_screens(table, 3)
    progress = ActiveLearner(table, "multiclass", labels).measure_progress()
    assert progress == (9, 0, True, [(8, 1), (12, 1), (18, 1), (27, 1)])

    old_labels = label_by_colour([f"{c}/{number}" for number in range(9) for c in ("red", "blue")])
    new_labels = {f"green/{number}": ImageLabels(("lawn",)) for number in range(6)}
    progress = ActiveLearner(table, "multiclass", old_labels | new_labels).measure_progress()
    assert not progress.has_plateaued
    assert progress.changed_share > 0.1


@pytest.mark.parametrize(
    ("delimiter", "encoding"), [(",", "utf-8"), (";", "utf-8-sig"), ("\t", "utf-16")]
)
def test_labels_are_read_in_row_order_with_the_tables_layout(tmp_path, delimiter, encoding):
    rows = [
        "note,path,label,split",
        "x,c.jpg,living room,test",
        ",gone.jpg,sea,train",
        ",b.jpg,,",
        ",day 2\\é.jpg,Living_Room,train",
        ",a.jpg,Living_Room,val",
    ]
    (tmp_path / "labels.csv").write_text("\n".join(rows).replace(",", delimiter), encoding)
    table = read_labels(tmp_path, PATHS)
    assert list(table.labels.items()) == [
        ("c.jpg", ImageLabels(("Living_Room",), "test")),
        ("day 2/é.jpg", ImageLabels(("Living_Room",))),
        ("a.jpg", ImageLabels(("Living_Room",))),
    ]
    assert (table.classes, table.task) == (["Living_Room"], "multiclass")
    assert table.missing_paths == ["gone.jpg"]
    lines = {"c.jpg": [2], "b.jpg": [4], "day 2/é.jpg": [5], "a.jpg": [6]}
    assert table.layout[2:] == (1, 1, 2, 3, False, lines)


def test_label_sets_make_the_task_multilabel(tmp_path):
    rows = ["path,label", "a.jpg,sea;hill", "b.jpg,none", "c.jpg,sea;?hill", "day 2/é.jpg,"]
    (tmp_path / "labels.csv").write_text("\n".join(rows), "utf-8")
    table = read_labels(tmp_path, PATHS)
    assert (table.task, table.classes) == ("multilabel", ["hill", "sea"])
    assert table.labels == {
        "a.jpg": ImageLabels(("hill", "sea")),
        "b.jpg": ImageLabels(()),
        "c.jpg": ImageLabels(("sea",), unlabelled=("hill",)),
    }
    with pytest.raises(ScenelabError, match=r"c\.jpg has the labels sea, .* but task=multiclass"):
        read_labels(tmp_path, PATHS, "multiclass")


@pytest.mark.parametrize("text", [None, "", "path,label,split\n", "path,label\na.jpg,\n"])
def test_table_without_labels_is_empty(tmp_path, text):
    if text is not None:
        (tmp_path / "labels.csv").write_text(text)
    table = read_labels(tmp_path, PATHS)
    assert (table.labels, table.classes) == ({}, [])
    assert (table.layout and table.layout.label_column) == (1 if text else None)


@pytest.mark.parametrize(
    ("text", "expected_message"),
    [
        ("size,label\n3,sea\n", "no column that names the images"),
        ("path,label,split\na.jpg,sea,tset\n", "line 2: split is 'tset'"),
    ],
)
def test_malformed_table_is_rejected(tmp_path, text, expected_message):
    (tmp_path / "labels.csv").write_text(text)
    with pytest.raises(ScenelabError, match=expected_message):
        read_labels(tmp_path, PATHS)
