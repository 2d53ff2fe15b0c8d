"""From unlabelled images to a trained model: the real command, backbone and browsers."""

import shlex
import subprocess
from contextlib import closing, contextmanager
from urllib.parse import urlsplit

import pytest
from playwright.sync_api import expect

import scenelab
from scenelab.datasets import demo
from tests.commands import invoke_command
from tests.firefox import FirefoxPage
from tests.labelling import read_labels_by_path, read_rows, serve_directory
from tests.labelling_browser import (
    DESKTOP,
    PHONE,
    confirm_screen,
    list_paths,
    load_page,
    move_focus,
    open_context,
    wait_for_element,
    wait_until_saved,
)

CLASSES = ("city", "forest", "mountains")
CLASS_BY_PATH = {f"{number:02}.jpg": CLASSES[number % 3] for number in range(33)}


@pytest.fixture
def directory(tmp_path, monkeypatch):
    monkeypatch.setattr(demo, "DISTRACTOR_PERCENT", 0)
    (tmp_path / "images").mkdir()
    for number, (path, name) in enumerate(CLASS_BY_PATH.items()):
        demo.draw_scene(name, number).save(tmp_path / "images" / path)
    return tmp_path / "images"


@contextmanager
def run_label_command(directory, port=0):
    """Yield the URL of `scenelab label`, and then kill it."""
    command = ["scenelab", "label", directory, "--port", str(port)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            yield process.stdout.readline().split()[-1]
        finally:
            process.kill()


@contextmanager
def open_tab(request, browser_name, device):
    """Yield an empty tab with the viewport of `device`."""
    if browser_name == "firefox":
        with closing(FirefoxPage(request.getfixturevalue("firefox"), device["viewport"])) as page:
            yield page
    else:
        with open_context(request.getfixturevalue("browser"), **device) as context:
            yield context.new_page()


def add_classes_by_keyboard(page):
    wait_for_element(page, "#class-editor[open]")
    page.keyboard.type(", ".join(CLASSES))
    page.keyboard.press("Enter")
    wait_for_element(page, "#class-editor li")
    page.keyboard.press("Enter")
    wait_for_element(page, ".chip")
    wait_until_saved(page)


def list_wrong_paths(page):
    """Return the screen's images that have no suggestion or a wrong one."""
    labels = page.evaluate(
        "[...document.querySelectorAll('.tile')].map(t => t.querySelector('.chip')?.textContent)"
    )
    pairs = zip(list_paths(page), labels, strict=True)
    return [path for path, label in pairs if label != CLASS_BY_PATH[path]]


def label_screen_by_keyboard(page):
    for path in list_wrong_paths(page):
        move_focus(page, path)
        page.keyboard.press(str(CLASSES.index(CLASS_BY_PATH[path]) + 1))
    confirm_screen(page)


def label_screen_by_pointer(page):
    for path in list_wrong_paths(page):
        page.click(f'[data-path="{path}"]')
        page.click(f'#classes [data-argument="{CLASS_BY_PATH[path]}"]')
    page.click("#confirm")
    wait_until_saved(page)


def check_trained_model(page, directory, monkeypatch):
    """Run the command that the page shows, and classify new images with its model."""
    wait_for_element(page, "#estimate .interval")
    rows = read_rows(directory / "labels.csv")
    assert len(rows) >= 24
    assert read_labels_by_path(directory / "labels.csv").items() <= CLASS_BY_PATH.items()
    assert {row["split"] for row in rows.values()} == {"train", "test"}

    monkeypatch.chdir(directory.parent)
    command = page.evaluate("document.querySelector('#next-step code').textContent")
    invoke_command(*shlex.split(command)[1:])
    new_images = [demo.draw_scene(name, 99) for name in CLASSES]
    predictions = scenelab.load("model.safetensors").predict(new_images)
    assert tuple(prediction.label for prediction in predictions) == CLASSES


def test_keyboard_alone_leads_to_a_model_across_a_kill(request, directory, monkeypatch):
    original_files = {path: (directory / path).read_bytes() for path in CLASS_BY_PATH}
    with open_tab(request, "chromium", DESKTOP) as page:
        with run_label_command(directory) as url:
            assert url.startswith("http://127.0.0.1:")
            load_page(page, url)
            add_classes_by_keyboard(page)
            label_screen_by_keyboard(page)
        assert len(read_rows(directory / "labels.csv")) == 24
        page.keyboard.press("1")
        expect(page.locator("#alert")).to_contain_text("Not saved")
        with run_label_command(directory, urlsplit(url).port):
            label_screen_by_keyboard(page)
            check_trained_model(page, directory, monkeypatch)
    assert len(read_rows(directory / "labels.csv")) > 24
    assert {path: (directory / path).read_bytes() for path in CLASS_BY_PATH} == original_files


def test_keyboard_alone_leads_to_a_model_in_firefox(request, directory, monkeypatch):
    with serve_directory(directory) as client, open_tab(request, "firefox", DESKTOP) as page:
        load_page(page, client.url)
        add_classes_by_keyboard(page)
        label_screen_by_keyboard(page)
        check_trained_model(page, directory, monkeypatch)


@pytest.mark.parametrize("browser_name", ["chromium", "firefox"])
def test_a_phones_width_leads_to_a_model(request, browser_name, directory, monkeypatch):
    with (
        serve_directory(directory, CLASSES) as client,
        open_tab(request, browser_name, PHONE) as page,
    ):
        load_page(page, client.url)
        for _ in range(2):
            label_screen_by_pointer(page)
        for selector in ("html", "#scroller", "#dock", "header"):
            width = page.evaluate(f"document.querySelector('{selector}').scrollWidth")
            assert width <= PHONE["viewport"]["width"]
        check_trained_model(page, directory, monkeypatch)
