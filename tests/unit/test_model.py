import io
import pickle
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from PIL import Image, ImageSequence
from PIL.ExifTags import Base as Tag
from threadpoolctl import threadpool_info, threadpool_limits
from tqdm import tqdm

import scenelab
from scenelab.datasets.walk import find_images
from scenelab.errors import ScenelabError
from scenelab.methods.registry import load_extractor
from tests.commands import list_python_examples
from tests.image_files import (
    GREY_SCENE,
    SCENE,
    encode_16_bit_png,
    encode_16_bit_tiff,
    encode_image,
    widen_samples,
)
from tests.projects import REPOSITORY
from tests.tiny_pipeline import run_tiny_pipeline


@pytest.fixture(scope="module")
def sek_model(tiny_project):
    return scenelab.load(tiny_project / "models/sek.safetensors")


@pytest.fixture(scope="module")
def bow_model(tiny_project):
    return scenelab.load(tiny_project / "models/bow.safetensors")


@pytest.fixture
def image_path(dataset_directory, tmp_path):
    """A PNG, because a JPEG file is decoded at a reduced scale and an array of it is not."""
    Image.open(dataset_directory / "city/0.jpg").save(tmp_path / "city.png")
    return tmp_path / "city.png"


@pytest.fixture
def frames(dataset_directory):
    return [Image.open(path) for path in sorted(dataset_directory.glob("*/[0-3].jpg"))]


def test_paths_pil_images_and_arrays_give_the_same_result(sek_model, image_path):
    image = Image.open(image_path)
    sources = [image_path, str(image_path), image, np.array(image), "missing.jpg"]
    *results, missing_result = sek_model.predict(sources)
    assert results == sek_model.predict(image_path) * 4
    assert sum(confidence for _, confidence in results[0].top) == pytest.approx(1)
    assert (missing_result.label, missing_result.error) == (None, "No such file or directory")
    assert sek_model.predict([]) == []
    assert sek_model.predict(np.array([image_path], object)) == results[:1]


def test_tensor_or_open_file_is_one_image(sek_model, image_path):
    expected = sek_model.predict(image_path)
    with image_path.open("rb") as file:
        assert sek_model.predict(file) == expected
    tensor = torch.tensor(np.array(Image.open(image_path)))
    assert sek_model.predict(tensor) == sek_model.predict(tensor.permute(2, 0, 1)) == expected


def test_open_files_are_rewound(bow_model, frames):
    buffer = io.BytesIO()
    frames[0].save(buffer, "png")
    expected = bow_model.predict(frames[0])
    assert bow_model.predict(buffer) == expected
    assert bow_model.predict([buffer, buffer]) == expected * 2


def test_generator_that_reuses_one_buffer_gets_each_frames_result(bow_model, frames, tmp_path):
    expected = bow_model.predict(frames)
    array = np.array(frames[0])

    def iter_refilled(buffer):
        for frame in frames:
            np.copyto(array, np.array(frame))
            yield buffer

    assert bow_model.predict(iter_refilled(array)) == expected
    assert bow_model.predict(iter_refilled(torch.from_numpy(array))) == expected
    frames[0].save(tmp_path / "frames.tif", save_all=True, append_images=frames[1:])
    pages = ImageSequence.Iterator(Image.open(tmp_path / "frames.tif"))
    assert bow_model.predict(pages) == expected


@pytest.mark.parametrize("image_count", [1, 2])
def test_high_depth_pil_images_give_the_result_of_their_files(bow_model, image_count):
    tag = Tag.PhotometricInterpretation  # The value 0 means WhiteIsZero.
    colour = encode_16_bit_png(widen_samples(SCENE, 1023))
    grey = encode_16_bit_tiff(4095 - widen_samples(GREY_SCENE, 4095), tags={tag: [0]})
    negative = Image.fromarray(1 - np.asarray(GREY_SCENE, np.float32) / 255)
    floats = encode_image(negative, "tiff", tiffinfo={tag: 0})
    for data, is_loaded in [(colour, False), (grey, False), (grey, True), (floats, False)]:
        image = Image.open(io.BytesIO(data))
        if is_loaded:
            image.load()
        assert bow_model.predict([image] * image_count) == bow_model.predict(data) * image_count


def test_iterable_whose_len_raises_is_treated_as_an_iterator(bow_model, frames):
    expected = bow_model.predict(frames[:2])
    for classify in (bow_model.predict, bow_model.stream):
        progress_bar = tqdm((frame for frame in frames[:2]), file=io.StringIO())
        assert list(classify(progress_bar)) == expected


def test_concurrent_first_predictions_load_one_extractor(tiny_project, image_path, monkeypatch):
    extractors = []

    def load_extractor_slowly(stored):
        time.sleep(0.1)
        extractors.append(load_extractor(stored))
        return extractors[-1]

    monkeypatch.setattr("scenelab.model.load_extractor", load_extractor_slowly)
    model = scenelab.load(tiny_project / "models/bow.safetensors")
    with ThreadPoolExecutor(3) as pool:
        list(pool.map(model.predict, [image_path] * 3))
    assert len(extractors) == 1


def test_stream_reads_ahead_in_an_iterator_only_with_prefetch(bow_model, frames):
    expected = bow_model.predict(frames)
    remaining = iter(frames)
    for index, result in enumerate(bow_model.stream(remaining)):
        assert result == expected[index]
        assert remaining.__length_hint__() == len(frames) - index - 1

    remaining = iter(frames)
    results = bow_model.stream(remaining, prefetch=True)
    assert next(results) == expected[0]
    assert remaining.__length_hint__() < len(frames) - 1
    assert list(results) == expected[1:]


def test_model_can_be_pickled_after_a_prediction(sek_model, image_path):
    expected = sek_model.predict(Image.open(image_path))
    assert pickle.loads(pickle.dumps(sek_model)).predict(image_path) == expected


def test_overlapping_streams_restore_the_hosts_thread_counts(sek_model, frames):
    def get_thread_counts():
        return [pool["num_threads"] for pool in threadpool_info()], torch.get_num_threads()

    sek_model.predict(frames[0])
    with threadpool_limits(2):
        expected = get_thread_counts()
        streams = [sek_model.stream(frames) for _ in range(2)]
        for stream in streams:
            next(stream)
        for stream in streams:
            list(stream)
        assert get_thread_counts() == expected


def test_embedding_of_a_resized_image_is_nearest_to_the_original(sek_model, bow_model, frames):
    query, *embeddings = sek_model.embed([frames[3].resize((200, 150)), *frames])
    assert query.shape == (5 * 64,)
    assert np.linalg.norm(embeddings - query, axis=1).argmin() == 3
    with pytest.raises(ScenelabError, match="only a SEK model"):
        bow_model.embed(frames)


def test_16_bit_images_are_predicted_at_the_training_white_level(tmp_path):
    random = np.random.default_rng(0)
    for label, peak in (("dim", 3000), ("bright", 16000)):
        (tmp_path / "dataset" / label).mkdir(parents=True)
        for number in range(6):
            pixels = random.integers(peak // 2, peak, (64, 64), np.uint16)
            Image.fromarray(pixels).save(tmp_path / f"dataset/{label}/{number}.png")
    run_tiny_pipeline(tmp_path / "project", tmp_path / "dataset")

    model = scenelab.load(tmp_path / "project/models/sek.safetensors")
    assert model.white_level == 16383
    dim = random.integers(1500, 3000, (64, 64), np.uint16)
    with_hot_pixel = dim.copy()
    with_hot_pixel[5, 5] = 65535
    Image.fromarray(with_hot_pixel).save(tmp_path / "hot-pixel.png")
    bright = random.integers(8000, 16000, (64, 64), np.uint16)
    results = model.predict([dim, tmp_path / "hot-pixel.png", bright])
    assert [result.label for result in results] == ["dim", "dim", "bright"]


def test_documented_fine_tuning_reaches_the_backbone_and_lowers_the_loss(sek_model, image_path):
    examples = list_python_examples(REPOSITORY / "docs/python.md")
    (example,) = (example for example in examples if "backward" in example)
    variables = {"model": sek_model, "train_paths": [image_path], "train_labels": ["forest"]}
    exec(example, variables)

    network = variables["network"]
    assert next(network.backbone.parameters()).grad.abs().sum() > 0
    probability_before = dict(sek_model.predict(image_path)[0].top)["forest"]
    assert variables["loss"].item() == pytest.approx(-np.log(probability_before), abs=0.01)
    probabilities_after = network(torch.tensor(np.array(Image.open(image_path)))).softmax(0)
    assert probabilities_after[network.classes.index("forest")] > probability_before


def test_directory_stands_for_its_images_and_results_carry_paths(sek_model, dataset_directory):
    paths = find_images(dataset_directory / "city")
    predictions = sek_model.predict(str(dataset_directory / "city"))
    assert [prediction.path for prediction in predictions] == paths
    assert predictions == sek_model.predict(paths)
    assert [p.path.name for p in predictions if p.error] == ["broken.jpg"]


def test_empty_directory_is_an_error_among_other_results(sek_model, image_path, tmp_path):
    (tmp_path / "empty").mkdir()
    results = list(sek_model.stream(iter([tmp_path / "empty", image_path.read_bytes()])))
    assert (results[0].path, results[0].error) == (
        tmp_path / "empty",
        "the directory holds no images",
    )
    assert (results[1].path, results[1].error) == (None, None)


def test_pooled_embeddings_are_unit_vectors(sek_model, frames):
    embeddings = sek_model.embed(frames[:2], pooled=True)
    np.testing.assert_allclose(np.linalg.norm(embeddings, axis=1), 1, rtol=1e-5)
    assert sek_model.embed([], pooled=True).shape == (0, embeddings.shape[1])
    with pytest.raises(ScenelabError, match="no text encoder"):
        sek_model.embed_text("a city")
