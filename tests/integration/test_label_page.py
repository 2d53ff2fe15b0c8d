"""The labelling page in Chromium, with a stand-in backbone."""

import pytest
from playwright.sync_api import expect

from tests.embedding_index import draw_colour_images, install_colour_backbone
from tests.labelling import create_audited_project, read_labels_by_path, serve_directory
from tests.labelling_browser import (
    PHONE,
    confirm_screen,
    get_focused_path,
    list_paths,
    move_focus,
    open_context,
    open_page,
    wait_until_saved,
)

CLASSES = ("red", "green", "blue")


@pytest.fixture
def directory(tmp_path, monkeypatch):
    install_colour_backbone(monkeypatch)
    draw_colour_images(tmp_path / "images", dict.fromkeys(CLASSES, 25) | {"yellow": 3})
    return tmp_path / "images"


@pytest.fixture
def context(browser):
    with open_context(browser) as context:
        yield context


def read_saved_labels(page, directory):
    wait_until_saved(page)
    return read_labels_by_path(directory / "labels.csv")


def test_only_confirmed_labels_are_saved_and_undo_survives_a_reload(context, directory):
    with serve_directory(directory, CLASSES) as client:
        page = open_page(context, client.url)
        first_screen, suggested_paths = list_paths(page), list_paths(page, "pending")
        assert page.locator("#board").evaluate("board => board.scrollHeight <= board.clientHeight")
        expect(page.locator(".random .chip")).to_have_count(0)

        path = get_focused_path(page)
        page.keyboard.press("2")
        assert read_saved_labels(page, directory) == {path: "green"}
        confirm_screen(page)
        assert read_saved_labels(page, directory).keys() == {path, *suggested_paths}

        page.reload()
        wait_until_saved(page)
        page.keyboard.press("z")
        assert read_saved_labels(page, directory) == {path: "green"}
        assert list_paths(page) == first_screen
        page.keyboard.press("Control+z")
        assert read_saved_labels(page, directory) == {}


def test_a_second_tab_cannot_overwrite_the_first(context, directory):
    with serve_directory(directory, CLASSES) as client:
        first, second = open_page(context, client.url), open_page(context, client.url)
        assert set(list_paths(first)).isdisjoint(list_paths(second))
        for page in (first, second):
            page.get_by_role("searchbox").fill("blue")
            page.keyboard.press("Enter")
            wait_until_saved(page)
        path = get_focused_path(first)
        first.keyboard.press("3")
        wait_until_saved(first)
        second.keyboard.press("1")
        expect(second.locator("#alert")).to_contain_text("another tab")
        expect(second.locator(".chip.saved")).to_have_text("blue")
        assert read_saved_labels(second, directory) == {path: "blue"}


def test_a_failed_save_is_shown_and_keeps_the_screen(context, directory):
    with serve_directory(directory, CLASSES) as client:
        # A route that is added to an open page can miss the page's next request.
        context.route("**/edit", lambda route: route.abort(), times=1)
        page = open_page(context, client.url)
        suggested_paths = list_paths(page, "pending")
        confirm_screen(page)
        expect(page.locator("#alert")).to_contain_text("Not saved")
        assert list_paths(page, "pending") == suggested_paths
        confirm_screen(page)
        expect(page.locator("#alert")).to_be_hidden()
        assert read_saved_labels(page, directory).keys() == set(suggested_paths)


def test_a_rare_class_is_found_added_and_merged(context, directory):
    markup_name = "<b>yellow</b>"
    with serve_directory(directory, CLASSES) as client:
        page = open_page(context, client.url)
        page.locator("[type=file]").set_input_files(directory / "yellow-0.png")
        expect(page.locator("#instructions")).to_contain_text("Similar to yellow-0.png")
        for key in ("Shift+ArrowRight", "Shift+ArrowRight", "c"):
            page.keyboard.press(key)
        page.keyboard.type(markup_name)
        page.keyboard.press("Enter")
        expect(page.locator(".chip.saved")).to_have_text([markup_name] * 3)
        paths = [f"yellow-{number}.png" for number in range(3)]
        assert read_saved_labels(page, directory) == dict.fromkeys(paths, markup_name)

        page.keyboard.press("e")
        page.get_by_label(f"Name of {markup_name}").fill("Green")
        page.keyboard.press("Enter")
        expect(page.locator("#class-editor li")).to_have_count(3)
        assert read_saved_labels(page, directory) == dict.fromkeys(paths, "green")
        page.keyboard.press("Escape")
        wait_until_saved(page)
        page.keyboard.press("z")
        assert read_saved_labels(page, directory) == dict.fromkeys(paths, markup_name)


def test_keys_work_in_the_large_view_and_a_skipped_image_can_be_restored(context, directory):
    with serve_directory(directory, CLASSES) as client:
        page = open_page(context, client.url)
        first_path, second_path, *_ = list_paths(page)
        for key in ("Space", "1", "x"):
            page.keyboard.press(key)
        expect(page.locator("#viewer h2")).to_contain_text("3 of 24")
        page.keyboard.press("Escape")
        assert read_saved_labels(page, directory) == {first_path: "red"}
        page.get_by_role("button", name="Skipped").click()
        wait_until_saved(page)
        assert list_paths(page, "skipped") == [second_path]
        page.get_by_role("button", name="Restore").click()
        expect(page.get_by_role("button", name="Skipped")).to_have_count(0)


def test_digits_toggle_several_labels(context, directory):
    with serve_directory(directory, ["red", "green"], is_multilabel=True) as client:
        page = open_page(context, client.url)
        first_path, second_path, *_ = list_paths(page)
        for key in ("1", "2", "1", "1", "ArrowRight", "n"):
            page.keyboard.press(key)
        expected = {first_path: "green;red", second_path: "none"}
        assert read_saved_labels(page, directory) == expected

        page.keyboard.press("e")
        page.keyboard.type("blue")
        page.keyboard.press("Enter")
        expect(page.locator("#class-editor li")).to_have_count(3)
        page.get_by_role("button", name="Done").click()
        assert read_saved_labels(page, directory)[second_path] == "none;?blue"
        page.get_by_role("button", name="Incomplete").click()
        wait_until_saved(page)
        move_focus(page, second_path)
        page.keyboard.press("3")
        confirm_screen(page)
        assert read_saved_labels(page, directory) == expected | {second_path: "blue"}


def test_captions_of_several_lines_stay_inside_a_screen_that_fits(context, directory):
    names = [f"{colour} of some kind" for colour in CLASSES]
    with serve_directory(directory, names, is_multilabel=True) as client:
        page = open_page(context, client.url)
        for key in "123":
            page.keyboard.press(key)
        wait_until_saved(page)
        for element in (page.locator("#board"), page.locator(".tile").first):
            assert element.evaluate("node => node.scrollHeight <= node.clientHeight")


def test_a_review_corrects_confirms_leaves_out_and_restores(browser, tmp_path):
    project = create_audited_project(tmp_path)

    def read_corrections():
        wait_until_saved(page)
        return read_labels_by_path(project / "corrections.csv")

    with open_context(browser, **PHONE) as context, serve_directory(project) as client:
        page = open_page(context, client.url)
        for path, action in (
            ("red/blue-9.png", "Use suggestion"),
            ("blue/blue-0.png", "Leave out"),
        ):
            page.locator(f'[data-path="{path}"]').click()
            page.get_by_role("button", name=action, exact=True).click()
        page.get_by_role("button", name="1 label is right").click()
        expect(page.locator("#placeholder")).to_have_text("No suspect label is left.")
        expected = {"red/blue-9.png": "blue", "red/red-0.png": "red", "blue/blue-0.png": ""}
        assert read_corrections() == expected

        page.get_by_role("button", name="Left out").click()
        page.get_by_role("button", name="Restore").click()
        assert read_corrections() == expected | {"blue/blue-0.png": "blue"}
        page.get_by_role("button", name="Undo").click()
        assert read_corrections() == expected
