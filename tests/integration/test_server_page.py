"""The prediction server's page in Chromium, with the tiny backbone's models."""

import csv
import io
from contextlib import chdir, contextmanager
from pathlib import Path

import pillow_heif
import pytest
from playwright.sync_api import expect

from scenelab.model import Model
from scenelab.server.prediction import PredictionService
from tests.colour_labels import COLOURS_BY_LABEL_SET, train_colour_label_model
from tests.commands import (
    COLOURS_BY_DECISION,
    RED,
    draw_colour_image,
    invoke_command,
    train_colour_model,
)
from tests.servers import serve_in_thread

PHONE_WIDTH = 360


@pytest.fixture(scope="module")
def model_path(tmp_path_factory):
    return train_colour_model(tmp_path_factory.mktemp("colours"))


@contextmanager
def open_page(browser, model_path):
    """Yield the page of a new server, and fail on any uncaught JavaScript error."""
    service = PredictionService(Model(model_path, cache_features=False))
    viewport = {"width": PHONE_WIDTH, "height": 800}
    errors = []
    with serve_in_thread(service.add_routes) as url, browser.new_page(viewport=viewport) as page:
        page.on("pageerror", lambda error: errors.append(error))
        page.on("dialog", lambda dialog: dialog.accept())
        page.goto(url)
        yield page
    assert errors == []


@pytest.fixture
def page(browser, model_path):
    with open_page(browser, model_path) as page:
        yield page


@pytest.fixture
def image_paths(tmp_path):
    """One image for each decision, in order. The accepted one is HEIC."""
    paths = [tmp_path / name for name in ("=1 <b>é.heic", "image2.png", "image3.png")]
    images = [draw_colour_image(colour, seed=0) for colour in COLOURS_BY_DECISION.values()]
    pillow_heif.from_pillow(images[0]).save(paths[0], quality=-1, chroma=444)
    for path, image in zip(paths[1:], images[1:], strict=True):
        image.save(path)
    return paths


def wait_for_status(page, text):
    expect(page.locator("#status")).to_have_text(text, timeout=60_000)


def assert_download_matches_predict(page, model_path, paths):
    with page.expect_download() as download:
        page.click("#download")
    with chdir(paths[0].parent):
        names = [path.name for path in paths]
        expected = invoke_command("predict", model_path, *names, "--csv").stdout_bytes
    assert parse_table(Path(download.value.path()).read_bytes()) == parse_table(expected, 0.002)


def parse_table(data, tolerance=None):
    """Return the rows. Numbers may differ, since the rounding depends on the core count."""

    def parse_cell(cell):
        if not cell[:1].isdigit():
            return cell
        return pytest.approx(float(cell), abs=tolerance) if tolerance else float(cell)

    return [list(map(parse_cell, row)) for row in csv.reader(io.StringIO(data.decode()))]


def test_cards_have_colour_previews_counts_and_a_table(page, model_path, image_paths):
    page.set_input_files("#files", image_paths)
    wait_for_status(page, "Classified 3 of 3 images")
    headlines = page.locator(".card h2").all_text_contents()
    assert (headlines[0], headlines[2]) == ("red", "Unknown")
    assert page.locator(".card .decision").all_text_contents() == list(COLOURS_BY_DECISION)
    assert page.locator(".card .path").first.text_content() == image_paths[0].name
    assert page.locator("#decisions dt").all_text_contents() == list(COLOURS_BY_DECISION)
    mean_colour = page.locator(".card img").first.evaluate("""async (image) => {
        image.loading = "eager";
        await image.decode();
        const context = new OffscreenCanvas(1, 1).getContext("2d");
        context.drawImage(image, 0, 0, 1, 1);
        return [...context.getImageData(0, 0, 1, 1).data.slice(0, 3)];
    }""")
    assert mean_colour == pytest.approx(RED, abs=30)
    assert page.evaluate("document.documentElement.scrollWidth") <= PHONE_WIDTH

    assert page.locator("#label-filters button").count() == 2
    page.get_by_role("button", name="Unknown (1)").click()
    expect(page.locator(".card h2")).to_have_text(["Unknown"])
    assert_download_matches_predict(page, model_path, image_paths)


def test_results_and_evidence_survive_a_reload_until_cleared(page, image_paths):
    page.set_input_files("#files", image_paths)
    wait_for_status(page, "Classified 3 of 3 images")
    page.reload()
    wait_for_status(page, "Classified 3 of 3 images")
    page.locator(".card > button").first.click()
    expect(page.get_by_alt_text("Each cell's evidence for red")).to_be_visible()
    page.click("#close-details")

    page.set_input_files("#files", image_paths)
    expect(page.locator("#notice")).to_contain_text("Already on this page: 3 images")
    page.click("#clear")
    expect(page.locator("#results")).to_be_hidden()
    page.reload()
    page.set_input_files("#files", image_paths[0])
    wait_for_status(page, "Classified 1 of 1 image")


def test_failed_uploads_can_be_retried(page, image_paths, tmp_path):
    (tmp_path / "text.jpg").write_text("text")
    page.route("**/predict?*", lambda route: route.abort())
    page.set_input_files("#files", [*image_paths, tmp_path / "text.jpg"])
    wait_for_status(page, "Classified 0 of 4 images, 4 failed")
    expect(page.locator("#download")).to_be_disabled()

    page.unroute("**/predict?*")
    page.route("**/predict?*", lambda route: route.fulfill(status=503), times=1)
    page.get_by_role("button", name="Retry image2.png").click()
    wait_for_status(page, "Classified 1 of 4 images, 3 failed")
    page.click("#retry")
    wait_for_status(page, "Classified 3 of 4 images, 1 failed")
    expect(page.locator(".card .error")).to_contain_text("not an image")


def test_progress_shows_and_a_reload_keeps_unfinished_images_listed(page, image_paths):
    page.set_input_files("#files", image_paths[0])
    wait_for_status(page, "Classified 1 of 1 image")
    page.route("**/predict?*", lambda route: None)
    with page.expect_request("**/predict?*"):
        page.set_input_files("#files", image_paths[1:])
    wait_for_status(page, "Classified 1 of 3 images")
    assert page.locator("progress").evaluate("bar => [bar.value, bar.max]") == [1, 3]

    page.reload()
    page.unroute("**/predict?*")
    wait_for_status(page, "Classified 1 of 3 images, 2 failed")
    page.set_input_files("#files", image_paths)
    wait_for_status(page, "Classified 3 of 3 images")


@pytest.mark.parametrize("is_dropped", [True, False], ids=["dropped", "chosen"])
def test_directory_is_searched_for_images(page, tmp_path, is_dropped):
    directory = tmp_path / "photos"
    for name in ("a.png", "day/b.PNG", "._a.png", "@eaDir/a.png"):
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        draw_colour_image(RED, seed=0).save(directory / name)
    for index in range(120):  # More than one batch of `readEntries`.
        (directory / f"{index}.mov").touch()

    if is_dropped:
        session = page.context.new_cdp_session(page)
        data = {"items": [], "files": [str(directory)], "dragOperationsMask": 1}
        for event_type in ("dragEnter", "dragOver", "drop"):
            event = {"type": event_type, "x": 100, "y": 200, "data": data}
            session.send("Input.dispatchDragEvent", event)
    else:
        with page.expect_file_chooser() as chooser:
            page.click("#choose-directory")
        chooser.value.set_files(directory)
    wait_for_status(page, "Classified 2 of 2 images")
    assert page.locator(".card .path").all_text_contents() == ["photos/a.png", "photos/day/b.PNG"]
    expect(page.locator("#notice")).to_contain_text("Skipped 120 other files")


def test_page_works_without_browser_storage(page, image_paths):
    page.add_init_script("indexedDB.open = () => { throw new Error('denied'); };")
    page.reload()
    page.set_input_files("#files", image_paths[0])
    wait_for_status(page, "Classified 1 of 1 image")
    expect(page.locator("#storage-warning")).to_be_visible()
    page.click(".card > button")
    expect(page.get_by_alt_text("Each cell's evidence for red")).to_be_visible()


def test_multilabel_model_shows_each_label_and_its_evidence(browser, tmp_path):
    model_path = train_colour_label_model(tmp_path)
    paths = [tmp_path / "both.png", tmp_path / "neither.png"]
    for path, label_set in zip(paths, ["blue;red", "none"], strict=True):
        draw_colour_image(COLOURS_BY_LABEL_SET[label_set], seed=0).save(path)
    with open_page(browser, model_path) as page:
        page.set_input_files("#files", paths)
        wait_for_status(page, "Classified 2 of 2 images")
        both, neither = page.locator(".card h2").all_text_contents()
        assert (sorted(both.split(", ")), neither) == (["blue", "red"], "No label applies")
        assert_download_matches_predict(page, model_path, paths)
        page.locator(".card > button").first.click()
        expect(page.get_by_alt_text("Each cell's evidence for")).to_have_count(2)
