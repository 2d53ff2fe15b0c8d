import base64
import io
import re
import shutil
from dataclasses import replace
from hashlib import sha256
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from scenelab.datasets.manifest import Sample, SkippedFile
from scenelab.extraction.fingerprint import PROBE_DIRECTORY
from scenelab.methods.sek.head import SekHead
from scenelab.report import confusion
from scenelab.report import evidence as evidence_module
from scenelab.report.contents import ClassEvidence
from scenelab.report.dataset_location import get_relative_dataset_url, get_url_relative_to_report
from scenelab.report.evidence import compute_evidence, draw_evidence
from scenelab.report.page import render_report
from scenelab.report.page_data import round_evidence
from scenelab.report.thumbnails import create_thumbnails
from scenelab.storage.cache import get_kind_directory
from scenelab.storage.models import StoredModel
from tests import label_features
from tests.reports import SPECIAL_PATH, build_contents, build_multilabel_contents, build_results


@pytest.fixture
def contents(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return build_contents()


def decode_thumbnail(file, white_level=None):
    sample = Sample(file.name, "", sha256=sha256(file.read_bytes()).hexdigest())
    (encoded_jpeg,) = create_thumbnails(file.parent, [sample], 10**6, white_level).values()
    return base64.b64decode(encoded_jpeg)


def draw_confusion_pixels(directory, results):
    confusion.draw_confusion(directory / "confusion.png", results, "Title")
    with Image.open(directory / "confusion.png") as image:
        return np.asarray(image)


def test_report_is_independent_of_the_cache_and_the_working_directory(contents, cache, monkeypatch):
    html, project = render_report(contents), Path.cwd()
    assert str(project) not in html
    assert render_report(contents) == html
    unwritable_cache = project / "my images/city/0.jpg"
    monkeypatch.setenv("SCENELAB_CACHE", str(unwritable_cache))
    monkeypatch.setenv("DVC_ROOT", str(project))  # As in a queued experiment.
    monkeypatch.chdir(cache)
    assert render_report(replace(contents, root=project / contents.root)) == html


def test_report_omits_the_absolute_dataset_path_and_home(contents, tmp_path, monkeypatch):
    root = contents.root.resolve()
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.chdir(root / "city")
    skipped = [SkippedFile("a.jpg", f"can't read {root / 'a.jpg'} or {tmp_path / 'b.jpg'}")]
    html = render_report(replace(contents, root=root, skipped=skipped))
    assert tmp_path.name not in html
    assert "my images/a.jpg or ~/b.jpg" in html


@pytest.mark.parametrize(
    ("project", "root", "expected_url"),
    [
        ("/home/ann/project", "images", "../images"),
        ("/home/ann/project", "/home/ann/project/my images", "../my%20images"),
        ("/home/ann/project", "../images", "../../images"),
        ("/home/ann/project", "/home/ann/images", None),
        ("/home/bob/project", "../../ann/images", None),
        ("/srv/project", "../../mnt/images", None),
    ],
)
def test_dataset_url_is_relative_and_reveals_no_location(project, root, expected_url, monkeypatch):
    monkeypatch.setenv("HOME", "/home/ann")
    monkeypatch.setenv("DVC_ROOT", project)
    assert get_relative_dataset_url(Path(root)) == expected_url


@pytest.mark.parametrize(
    ("report_path", "root", "expected_url"),
    [
        ("/home/ann/work/report.html", "/home/ann/work/my images", "my%20images"),
        ("/home/ann/work/out/report.html", "/home/ann/images", "../../images"),
        ("/tmp/report.html", "/home/ann/images", None),
        ("/home/ann/report.html", "/mnt/images", None),
    ],
)
def test_dataset_url_outside_a_project_is_relative_to_the_report(
    report_path, root, expected_url, monkeypatch
):
    monkeypatch.setenv("HOME", "/home/ann")
    assert get_url_relative_to_report(Path(root), Path(report_path)) == expected_url


def test_report_has_a_strict_content_security_policy(contents):
    html = render_report(contents)
    policy = re.search(r'Content-Security-Policy" content="([^"]+)"', html)[1]
    assert "default-src 'none'" in policy
    assert "unsafe" not in policy
    assert re.search(r"script-src ('sha256-\S+' )+'strict-dynamic';", policy)
    assert '"scenelab/components/prediction.js": "data:text/javascript' in html


def test_thumbnails_are_cached_only_under_their_own_kind(contents, cache):
    render_report(contents)
    assert list(cache.iterdir()) == [get_kind_directory("thumbnails")]


def test_thumbnails_respect_the_size_limit_and_favour_unlinkable_formats(contents):
    expected = create_thumbnails(contents.root, contents.samples[-1:], 10**6)
    max_total_length = len(expected["lake/0.tif"])
    assert create_thumbnails(contents.root, contents.samples, max_total_length) == expected


@pytest.mark.parametrize(
    "suffix", ["jpg", "png", "webp", "avif", "gif", "bmp", "tif", "jp2", "heic"]
)
def test_thumbnail_is_a_jpeg_without_the_source_comment(tmp_path, suffix):
    file = tmp_path / f"small.{suffix}"
    if suffix == "heic":
        shutil.copy(PROBE_DIRECTORY / "plain.heic", file)
    else:
        Image.new("RGB", (64, 48), "red").save(file, comment="private")
    jpeg = decode_thumbnail(file)
    assert Image.open(io.BytesIO(jpeg)).format == "JPEG"
    assert b"private" not in jpeg


def test_thumbnail_uses_the_white_level(tmp_path):
    file = tmp_path / "16-bit.png"
    Image.fromarray(np.full((32, 32), 2000, np.uint16)).save(file)
    for white_level in (4095, 16383):
        pixels = np.asarray(Image.open(io.BytesIO(decode_thumbnail(file, white_level))))
        assert pixels.mean() == pytest.approx(255 * 2000 / white_level, abs=2)


def test_evidence_sums_to_the_logits_of_the_predicted_and_the_labelled_class(contents, rng):
    classes, samples = ["city", "forest"], contents.samples
    features = rng.normal(size=(len(samples), 5, 4))
    shapes = {"W2": (20, 2), "b2": (2,), "centre": (5, 4)}
    arrays = {name: rng.normal(size=shape) for name, shape in shapes.items()}
    model = StoredModel(arrays, {"classes": classes})
    results = build_results(samples, {"forest/3.jpg": "city", SPECIAL_PATH: "forest"})
    evidence = compute_evidence(model, features, samples, results)

    row_index = [sample.path for sample in samples].index("forest/3.jpg")
    logits = SekHead.for_model(model).compute_logits(features)[row_index]
    totals = [row.baseline + row.contributions.sum() for row in evidence["forest/3.jpg"]]
    np.testing.assert_allclose(totals, logits, rtol=1e-4)
    assert [row.name for row in evidence["forest/3.jpg"]] == ["city", "forest"]
    assert [row.name for row in evidence["city/0.jpg"]] == ["city"]
    assert [row.name for row in evidence[SPECIAL_PATH]] == ["forest"]  # It lacks the label.


def test_rounding_the_evidence_keeps_its_total():
    # Rounding each term would give 0, and rank this class below one whose total is 0.1.
    hundredths = round_evidence(ClassEvidence("city", 0.004, np.full(85, 0.004)))
    assert sum(hundredths) == 34
    assert set(hundredths) == {0, 1}


def test_evidence_panels_share_one_colour_scale():
    figure = draw_evidence(Image.new("RGB", (320, 320), "white"), np.array([-1, 1, -1, 0, 4]))
    positions = [(100, 100), (400, 100), (600, 100), (400, 300), (600, 300)]
    whole_image, weak, negative, zero, strong = map(figure.getpixel, positions)
    assert whole_image == negative
    assert negative[2] < negative[0]
    assert strong[0] < weak[0] < zero[0] == zero[2]


@pytest.mark.parametrize("class_count", [2, 397])
def test_confusion_image_has_predictions_as_columns(tmp_path, class_count):
    samples = [Sample(str(index), f"é $\n{index:03}", "test") for index in range(class_count)]
    all_predict_last = {sample.path: samples[-1].label for sample in samples}
    pixels = draw_confusion_pixels(tmp_path, build_results(samples, all_predict_last))
    dark_columns = np.flatnonzero((pixels == confusion.DARKEST).mean(axis=0) > 0.5)
    assert dark_columns.min() > 0.55 * pixels.shape[1]


def test_confusion_image_has_a_grid_counts_and_a_legend_at_100_classes(tmp_path):
    samples = [Sample(str(index), f"class {index:03}", "test") for index in range(100)]
    pixels = draw_confusion_pixels(tmp_path, build_results(samples, {}))
    top = confusion.HEADER_HEIGHT
    assert max(len(set(row)) for row in pixels[:top].tolist()) == 256

    is_grid = np.isin(pixels, [confusion.MINOR_GRID_SHADE, confusion.MAJOR_GRID_SHADE])
    grid_columns = np.flatnonzero(is_grid.mean(axis=0) > 0.8)
    assert len(grid_columns) == 101
    left, right = grid_columns[:2]
    first_cell = pixels[top + 1 : top + right - left, left + 1 : right]
    assert np.median(first_cell) == confusion.DARKEST
    assert (first_cell < 128).any(axis=1).sum() >= 8  # The height in pixels of its count.


def test_confusion_image_has_no_matrix_without_a_test_split(tmp_path):
    samples = [Sample(name, name, "train") for name in ("city", "forest")]
    pixels = draw_confusion_pixels(tmp_path, build_results(samples, {}))
    assert pixels.any()
    assert len(pixels) < confusion.HEADER_HEIGHT


def test_confusion_image_distinguishes_non_ascii_letters(tmp_path):
    images = set()
    for name in ("é", "ü", "ж", "λ"):
        results = build_results([Sample("0.jpg", name, "test")], {})
        images.add(draw_confusion_pixels(tmp_path, results).tobytes())
    assert len(images) == 4


def test_multilabel_confusion_image_has_three_outcomes_for_each_label(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    pixels = draw_confusion_pixels(tmp_path, build_multilabel_contents().best_results)
    top, size = confusion.HEADER_HEIGHT, confusion.OUTCOME_CELL_SIZE
    left = np.flatnonzero(pixels[top] == confusion.MAJOR_GRID_SHADE)[0]
    shades = pixels[top + 2 :: size, left + 2 :: size][:3, :3]
    counts = np.array([[1, 0, 0], [2, 2, 1], [2, 0, 1]])  # Found, missed and false positives.
    expected = np.sqrt(counts / counts.sum(1, keepdims=True))
    np.testing.assert_allclose(shades / confusion.DARKEST, expected, atol=0.01)


def test_multilabel_evidence_gives_each_probability_with_wrong_labels_first(tmp_path, monkeypatch):
    features, is_present = label_features.generate_images(60, seed=1)
    training_samples = label_features.create_samples(is_present, "train")
    model = label_features.train_model(tmp_path, features, training_samples).model
    is_present[0, 2] ^= True
    samples = label_features.create_samples(is_present, "test")
    results = label_features.evaluate_model(model, features, samples)

    evidence = compute_evidence(model, features, samples, results)
    assert evidence["test/0"][0].name == "sunset"
    for prediction in results.predictions:
        probabilities = {
            name: 1 / (1 + np.exp(-baseline - contributions.sum()))
            for name, baseline, contributions in evidence[prediction.path]
        }
        assert probabilities == pytest.approx(prediction.probabilities, abs=1e-4)

    monkeypatch.setattr(evidence_module, "MAX_FULLY_EXPLAINED_IMAGES", 10)
    evidence = compute_evidence(model, features, samples, results)
    assert len(evidence) == sum(map(results.task.is_mistake, results.predictions))
    assert [row.name for row in evidence["test/0"]] == ["sunset"]
