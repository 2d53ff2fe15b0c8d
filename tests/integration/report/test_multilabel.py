"""A multi-label report in Chromium."""

import pytest
from playwright.sync_api import expect

from scenelab.datasets.corrections import (
    CORRECTIONS_PATH,
    read_correction_table,
    resolve_corrections,
)
from tests.integration.report.pages import (
    MIN_CONTRAST_SCRIPT,
    choose_class,
    click_button,
    get_card_paths,
    get_table_rows,
    open_report,
    save_corrections,
    search_images,
)
from tests.reports import build_multilabel_contents


@pytest.fixture
def contents(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return build_multilabel_contents(min_recall=0.9)


@pytest.fixture
def page(context, contents):
    return open_report(context, contents)


def resolve_saved_corrections(page, contents):
    """Save corrections.csv, and return the labels that `prepare` would change, by path."""
    CORRECTIONS_PATH.write_bytes(save_corrections(page).encode())
    digests = {sample.path: sample.sha256 for sample in contents.samples}
    table = read_correction_table(CORRECTIONS_PATH, digests)
    changes, _ = resolve_corrections(table, contents.samples, digests, task="multilabel")
    return changes


def test_each_label_has_scores_a_curve_and_its_mistakes(page):
    assert get_table_rows(page) == [
        ["sea", "0", "4", "50.0%", "66.7%", "57.1%", "88.8%", "50.0%"],
        ["sunset", "1", "2", "100.0%", "66.7%", "80.0%", "100.0%", "50.0%"],
        ["boat", "1", "1", "100.0%", "100.0%", "100.0%", "100.0%", "50.0%"],
    ]
    assert get_card_paths(page, "#mistakes") == ["2.jpg", "1.jpg", "3.jpg"]
    first_card = page.locator("#mistakes .card").first
    expect(first_card).to_contain_text("False positive: sunset (88.1%)")
    expect(first_card).to_contain_text("Missed: sea (4.7%)")

    assert page.locator("#curves polyline").count() == 3
    page.get_by_label("Filter the curves").fill("sea")
    assert page.locator("#curves polyline, #curves circle, #curves .target").count() == 3
    for button_name, paths in (("Missed (2)", ["2.jpg", "1.jpg"]), ("False positives", ["3.jpg"])):
        click_button(page, button_name, "#curves")
        assert get_card_paths(page) == paths
        page.keyboard.press("Escape")
    search_images(page, "sunset")
    assert get_card_paths(page) == ["2.jpg", "5.jpg", "1.jpg", "train.jpg"]


def test_corrections_add_and_remove_labels(page, contents):
    page.locator("#labels").get_by_label("Add sea").check()
    page.locator("#mistakes").get_by_label("Add sunset").check()
    page.locator("#mistakes").get_by_label("Remove sea").first.check()
    page.locator("#mistakes").get_by_label("Add sea").check()
    page.locator("#mistakes").get_by_label("Add sea").uncheck()
    search_images(page, "0.jpg")
    click_button(page, "Enlarge", "#gallery")
    choose_class(page, "sea")
    expect(page.locator("#viewer").get_by_label("Remove sea")).to_be_checked()
    page.keyboard.press("Escape")
    page.keyboard.press("Escape")

    assert resolve_saved_corrections(page, contents) == {
        "train.jpg": "boat;sea;sunset",
        "2.jpg": "boat;sunset",
        "0.jpg": "none",
    }


def test_corrections_keep_a_label_that_is_not_labelled(page, contents):
    search_images(page, "4.jpg")
    click_button(page, "Enlarge", "#gallery")
    for name in ("sunset", "boat", "sunset"):
        choose_class(page, name)
    expect(page.get_by_role("option", selected=True)).to_have_text(["boat", "sea"])
    page.keyboard.press("Escape")
    page.keyboard.press("Escape")
    assert resolve_saved_corrections(page, contents) == {"4.jpg": "boat;sea;?sunset"}


def test_viewer_has_evidence_for_each_label_at_a_phones_width(page):
    page.set_viewport_size({"width": 320, "height": 700})
    click_button(page, "Enlarge 2.jpg", "#mistakes")
    expect(page.locator("#evidence h3")).to_have_text(
        "Evidence for sunset, a false positive: +2.00"
    )
    click_button(page, "sea", "#evidence")
    expect(page.locator("#evidence h3")).to_have_text(
        "Evidence for sea, missed: \N{MINUS SIGN}3.00"
    )
    expect(page.locator("#evidence .sum")).to_contain_text("probability 4.7%, threshold 50.0%")
    script = "elements => elements.map(element => element.scrollWidth - element.clientWidth)"
    assert page.locator("html, #viewer .dialog-body").evaluate_all(script) == [0, 0]
    assert page.evaluate(MIN_CONTRAST_SCRIPT) >= 4.5
