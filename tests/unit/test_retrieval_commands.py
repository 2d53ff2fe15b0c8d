"""`scenelab search` and `scenelab select`, and the index behind them."""

import json
import shutil
import threading

import numpy as np
import pytest
from PIL import Image

from scenelab.extraction.on_demand import OnDemandFeatures
from scenelab.extraction.run import extract_dataset
from scenelab.recipes import build_params
from scenelab.retrieval import stored_index
from scenelab.retrieval.index import EmbeddingIndex
from scenelab.retrieval.search import search_images, search_text
from tests.commands import invoke_command
from tests.embedding_index import ColourExtractor, draw_colour_images, install_colour_backbone
from tests.thumbnail_extractor import list_samples

SETTINGS = build_params().extract


@pytest.fixture(autouse=True)
def _colour_backbone(monkeypatch):
    install_colour_backbone(monkeypatch)
    monkeypatch.setattr(stored_index, "MIN_FILE_AGE_NS", -(10**9))


@pytest.fixture
def root(tmp_path):
    draw_colour_images(tmp_path / "images", {"red": 8, "green": 8, "blue": 8})
    return tmp_path / "images"


def run_search(root, *arguments):
    output = invoke_command("search", root, "--json", *arguments).stdout
    return [json.loads(line) for line in output.splitlines()]


def run_select(root, count, *arguments):
    return invoke_command("select", root, "--count", count, *arguments).stdout.splitlines()


def get_colours(paths):
    return [path.rpartition("/")[2].partition("-")[0] for path in paths]


def test_text_search_prints_the_matching_images_best_first(root):
    results = run_search(root, "--text", "something green", "--top-k", 10)
    colours = get_colours(result["path"] for result in results)
    scores = [result["score"] for result in results]
    assert (colours[:8], len(colours)) == (["green"] * 8, 10)
    assert scores == sorted(scores, reverse=True)
    plain_output = invoke_command("search", root, "--text", "something green", "--top-k", 1).stdout
    assert plain_output.split("\t")[0] == results[0]["path"]


def test_image_search_finds_the_example_first_and_averages_several(root, tmp_path):
    (best,) = run_search(root, "--image", root / "blue-3.png", "--top-k", 1)
    assert best == {"path": str(root / "blue-3.png"), "score": pytest.approx(1, abs=1e-4)}

    draw_colour_images(tmp_path / "examples", {"red": 1, "green": 1})
    examples = [tmp_path / "examples" / name for name in ("red-0.png", "green-0.png")]
    results = run_search(root, "--image", examples[0], "--image", examples[1], "--top-k", 16)
    assert sorted(get_colours(result["path"] for result in results)) == ["green"] * 8 + ["red"] * 8


@pytest.mark.parametrize(
    ("arguments", "status", "expected_message"),
    [
        ([], 2, "either --text TEXT or --image FILE"),
        (["--text", "red", "--image", "a.png"], 2, "either --text TEXT or --image FILE"),
        (["--text", " "], 1, "text is blank"),
        (["--text", "red", "--top-k", 0], 2, "--top-k"),
        (["--image", "missing.png"], 1, "example image missing.png can't be read"),
    ],
)
def test_invalid_query_is_rejected(root, arguments, status, expected_message):
    assert expected_message in invoke_command("search", root, *arguments, status=status).stderr


@pytest.mark.parametrize(
    "command",
    [("search", "--text", "red"), ("select", "--count", 9), ("select", "--count", 9, "--random")],
)
def test_unreadable_images_are_named_and_skipped(tmp_path, command):
    name, *arguments = command
    root = tmp_path / "images"
    assert "is not a directory" in invoke_command(name, root, *arguments, status=1).stderr
    root.mkdir()
    assert "holds no images" in invoke_command(name, root, *arguments, status=1).stderr
    (root / "broken.jpg").write_bytes(b"not an image")
    assert "no image in" in invoke_command(name, root, *arguments, status=1).stderr
    draw_colour_images(root, {"red": 2})
    result = invoke_command(name, root, *arguments)
    assert "Skipped 1 of 3 images: broken.jpg" in result.stderr
    assert len(result.stdout.splitlines()) == 2


def test_later_search_reads_only_new_and_changed_files(root, monkeypatch):
    run_search(root, "--text", "red")
    (root / "green-0.png").unlink()
    shutil.copy(root / "red-1.png", root / "blue-0.png")
    draw_colour_images(root / "new", {"red": 1})
    read_names = []
    iter_in_parallel = OnDemandFeatures.iter_in_parallel

    def record_sources(features, sources):
        sources = list(sources)
        read_names.extend(source.name for source in sources)
        return iter_in_parallel(features, sources)

    monkeypatch.setattr(OnDemandFeatures, "iter_in_parallel", record_sources)
    results = run_search(root, "--text", "red", "--top-k", 99)
    assert read_names == ["blue-0.png", "red-0.png"]
    assert sorted(get_colours(result["path"] for result in results[:10])) == ["blue"] + ["red"] * 9
    assert len(results) == 24
    assert run_search(root, "--text", "red", "--top-k", 99) == results
    assert len(read_names) == 2


def test_index_is_not_reused_for_a_recently_modified_file_or_other_settings(root, monkeypatch):
    EmbeddingIndex(root, SETTINGS).embed_missing_images()
    assert EmbeddingIndex(root, SETTINGS).is_embedded.all()
    assert not EmbeddingIndex(root, SETTINGS.model_copy(update={"size": 448})).is_embedded.any()
    monkeypatch.setattr(stored_index, "MIN_FILE_AGE_NS", 10**12)
    assert not EmbeddingIndex(root, SETTINGS).is_embedded.any()


def test_searched_images_are_not_extracted_again_for_training(cache, tmp_path, capsys):
    root = tmp_path / "dataset"
    draw_colour_images(root / "red", {"red": 3})
    run_search(root, "--text", "red")
    extract_dataset(lambda: ColourExtractor(SETTINGS), root, list_samples(root), tmp_path / "f.h5")
    assert "0 of 3 images to compute" in capsys.readouterr().out


def test_index_is_searchable_while_it_fills_and_resumes_after_closing(cache, root, monkeypatch):
    index = EmbeddingIndex(root, SETTINGS)
    first_paths = ["red-7.png", "blue-2.png"]
    resume_event = threading.Event()
    iter_in_parallel = OnDemandFeatures.iter_in_parallel

    def pause_after_two_results(features, sources):
        for position, result in enumerate(iter_in_parallel(features, sources)):
            if position == 2:
                assert resume_event.wait(30)
            yield result

    monkeypatch.setattr(OnDemandFeatures, "iter_in_parallel", pause_after_two_results)
    assert search_text(index, "red", 5) == []
    with index:
        index.start_indexing(first_paths)
        assert index.wait_for_images(2, timeout=30)
        assert not index.wait_for_images(3, timeout=0)
        assert index.get_status()[:4] == (24, 2, {}, False)
        assert [result.path for result in search_text(index, "red", 5)] == first_paths
        assert search_images(index, ["blue-5.png"], 1)[0].path == "blue-2.png"
        assert search_images(index, [(root / "red-0.png").read_bytes()], 1)[0].path == "red-7.png"
        resume_event.set()
    resumed = EmbeddingIndex(root, SETTINGS)
    assert np.array_equal(resumed.is_embedded, index.is_embedded)
    resumed.index_images()
    assert resumed.get_status() == (24, 24, {}, True, "")


def test_background_error_is_reported_in_the_status(root, monkeypatch):
    def raise_error(*_):
        raise OSError("the disk is full")

    monkeypatch.setattr(OnDemandFeatures, "iter_in_parallel", raise_error)
    with EmbeddingIndex(root, SETTINGS) as index:
        index.start_indexing()
        assert index.wait_for_images(1, timeout=30)
        assert index.get_status()[3:] == (False, "the disk is full")


@pytest.mark.parametrize(
    "arguments", [[], ["--class", "red", "--class", "blue"], ["--class", "red"]]
)
def test_first_selection_covers_every_kind_of_image(root, arguments):
    assert sorted(get_colours(run_select(root, 3, *arguments))) == ["blue", "green", "red"]


@pytest.mark.parametrize("arguments", [[], ["--random"]])
def test_selection_has_no_labelled_image_and_no_two_near_duplicates(root, arguments):
    for name in ("red-0", "blue-0"):
        shutil.copy(root / f"{name}.png", root / f"{name} copy.png")
        Image.open(root / f"{name}.png").resize((56, 56)).save(root / f"{name} small.jpg")
    (root / "labels.csv").write_text("path,label\nred-0.png,red\ngreen-1.png,\ngone.png,red\n")
    result = invoke_command("select", root, "--count", 99, *arguments)
    paths = result.stdout.splitlines()
    assert (len(paths), len(set(paths))) == (23, 23)
    assert [path[:5] for path in paths if path.startswith(("red-0", "blue-0"))] == ["blue-"]
    assert "Selected 23 images, not 99" in result.stderr
    assert "files that are missing: gone.png" in result.stderr


def test_random_sample_is_stable_and_apart_from_the_training_selection(root):
    sample = run_select(root, 4, "--random")
    (root / "labels.csv").write_text(f"path,label,split\n{sample[0]},red,test\n")
    assert set(sample).isdisjoint(run_select(root, 12))
    assert run_select(root, 3, "--random") == sample[1:]
    draw_colour_images(root / "new", {"yellow": 6})
    old_paths = [p for p in run_select(root, 99, "--random") if not p.startswith("new/")]
    assert old_paths[:3] == sample[1:]


def test_multilabel_table_leads_to_the_kind_of_image_that_has_no_label(root):
    draw_colour_images(root, {"yellow": 4})
    rows = ["path,label", "yellow-0.png,red;green", "red-0.png,red", "green-0.png,green"]
    (root / "labels.csv").write_text("\n".join(rows))
    assert "blue" in get_colours(run_select(root, 2))
    result = invoke_command("select", root, "--count", 1, "--class", "a;b", status=1)
    assert "'a;b' can't name a label" in result.stderr
