"""Browsing a multiclass report in Chromium."""

import threading
from dataclasses import replace
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import urlsplit
from urllib.request import url2pathname

import numpy as np
import pytest
from playwright.sync_api import expect

from scenelab.datasets.manifest import Correction, Sample
from scenelab.report import thumbnails
from scenelab.report.contents import ClassEvidence, CommandRun, ReportContents
from scenelab.report.dataset_location import write_location_stylesheet
from tests.integration.report.pages import (
    MIN_CONTRAST_SCRIPT,
    REPORT_PATH,
    click_button,
    exclude_mistake,
    get_card_paths,
    get_table_rows,
    open_report,
    save_labels,
    search_images,
    write_report,
)
from tests.reports import MARKUP_CLASS, SPECIAL_PATH, build_results, evaluate_predictions

# Its misses, its false positive, its other test images and its training images.
CITY_GALLERY = [
    "city/1.jpg",
    "city/2.jpg",
    "forest/3.jpg",
    *(f"city/{i}.jpg" for i in (0, 3, 4, 5)),
]


def test_class_pair_cell_and_search_open_their_images(context, contents):
    page = open_report(context, contents)
    assert "75.0%" in page.locator("#verdict h2").inner_text()
    click_button(page, "city", "#verdict")
    assert get_card_paths(page) == CITY_GALLERY
    click_button(page, "Others taken for it", "#gallery")
    assert get_card_paths(page) == ["forest/3.jpg"]
    click_button(page, "Close", "#gallery")

    click_button(page, "city and forest", "#pairs")
    assert get_card_paths(page) == ["city/1.jpg", "city/2.jpg", "forest/3.jpg"]
    click_button(page, "Close", "#gallery")
    click_button(page, "city taken for forest: 2 images", "#matrix")
    assert get_card_paths(page) == ["city/1.jpg", "city/2.jpg"]
    click_button(page, "Close", "#gallery")

    search_images(page, "FOREST/2")
    assert get_card_paths(page) == ["forest/2.jpg"]


def test_methods_with_different_classes_are_matched_by_name(context, contents):
    page = open_report(context, contents)
    assert get_table_rows(page) == [
        ["city", "2", "4", "50.0%", "66.7%", "57.1%", "25.0%", "50.0%", "33.3%"],
        ["forest", "2", "4", "75.0%", "60.0%", "66.7%", "75.0%", "60.0%", "66.7%"],
        [MARKUP_CLASS, "0", "1", "100.0%", "100.0%", "100.0%", "0.0%", "0.0%", "0.0%"],
        ["attic", "0", "0", *["n/a"] * 6],
        ["lake", "1", "0", *["n/a"] * 4, "0.0%", "n/a"],
    ]
    assert len(get_card_paths(page, "#mistakes")) == 3
    click_button(page, "Bag of words", "#mistakes")
    assert len(get_card_paths(page, "#mistakes")) == 5


@pytest.mark.parametrize(("method", "target_accuracy"), [("sek", 0.98), ("bow", None)])
def test_report_handles_no_mistakes_and_no_accepted_images(
    context, contents, method, target_accuracy
):
    accept = [{"target_accuracy": target_accuracy, "threshold": None, "note": "Too few images."}]
    results = build_results(
        contents.samples, {}, accept=accept, accepted_share=0, accepted_accuracy=None
    )
    page = open_report(
        context, ReportContents(contents.root, contents.samples, [], {method: results})
    )
    for section in ("#verdict", "#accept"):
        assert "Too few images." in page.locator(section).inner_text()
    assert page.locator(".card, .methods button, #curve circle").count() == 0
    assert page.locator("#matrix td button").count() == 3


def test_report_without_a_test_split_opens_classes_and_has_no_dead_links(context, contents):
    samples = [sample for sample in contents.samples if sample.split == "train"]
    results = {"sek": build_results(samples, {})}
    page = open_report(context, ReportContents(contents.root, samples, [], results))
    for link in page.locator("a[href^='#']").all():
        assert page.locator(link.get_attribute("href")).count() == 1
    click_button(page, "city", "#classes")
    assert get_card_paths(page) == ["city/4.jpg", "city/5.jpg"]


def test_evidence_includes_the_baseline_and_has_one_scale(context, contents):
    page = open_report(context, contents)
    click_button(page, "Enlarge city/1.jpg", "#mistakes")
    evidence = page.locator("#evidence")
    assert evidence.locator("h3").all_inner_texts() == [
        "Evidence for forest, the prediction: +1.25",
        "Evidence for city, the label: +1.00",
    ]
    assert evidence.locator(".sum").all_inner_texts() == [
        "Baseline +1.50, cells \N{MINUS SIGN}0.25",
        "Baseline \N{MINUS SIGN}1.00, cells +2.00",
    ]
    assert evidence.locator("figcaption").nth(1).inner_text() == "2 × 2 cells: +0.25"
    script = "elements => elements.map(element => [element.textContent, element.style.background])"
    legend = dict(evidence.locator(".legend span").evaluate_all(script))
    all_cells = evidence.locator(".cells div").evaluate_all(script)
    cells = [(text, tint) for text, tint in all_cells if text in legend]
    assert len(cells) == 4
    assert all(tint and legend[text] == tint for text, tint in cells)


def test_other_findings_are_shown_with_their_duplicates(context, contents):
    page = open_report(context, contents)
    for tab, path in (("Worth a look", "city/5.jpg"), ("Under two labels", "city/duplicate.jpg")):
        click_button(page, tab, "#labels")
        assert get_card_paths(page, "#labels") == [path]
    click_button(page, "Enlarge", "#labels")
    expect(page.locator("#viewer .path")).to_have_text(["city/duplicate.jpg", "deleted.jpg"])
    expect(page.locator("#viewer .missing")).to_have_count(1)


def test_slider_selects_any_coverage(context, contents):
    page = open_report(context, contents)
    page.locator("#share").fill("3")
    expect(page.locator("output")).to_contain_text("44.4% of the images are accepted, and 50.0%")
    click_button(page, "left for review")
    assert get_card_paths(page) == [*(f"forest/{index}.jpg" for index in range(4)), SPECIAL_PATH]


@pytest.mark.parametrize("is_external", [False, True])
def test_images_are_linked_or_else_embedded(context, contents, monkeypatch, is_external):
    monkeypatch.setattr(thumbnails, "MAX_LINKABLE_THUMBNAILS", 0)
    if is_external:
        contents = replace(contents, root=contents.root.resolve())
        Path("project").mkdir()
        monkeypatch.chdir("project")
    write_location_stylesheet(Path(), contents.root)
    page = open_report(context, contents)
    cases = [(MARKUP_CLASS, SPECIAL_PATH, 640), ("lake", "lake/0.tif", thumbnails.THUMBNAIL_SIZE)]
    for class_name, path, width in cases:
        click_button(page, class_name, "#classes")
        url = urlsplit(page.locator("#gallery .path").first.evaluate("link => link.href"))
        assert (contents.root / path).samefile(url2pathname(url.path))
        expect(page.locator("#gallery img")).to_have_js_property("naturalWidth", width)
        click_button(page, "Enlarge", "#gallery")
        expect(page.locator("#viewer .large img")).to_have_js_property("naturalWidth", width)
        click_button(page, "Close", "#viewer")
        click_button(page, "Close", "#gallery")


def test_report_without_the_dataset_location_shows_thumbnails(context, contents, monkeypatch):
    contents = replace(contents, root=contents.root.resolve())
    Path("project").mkdir()
    monkeypatch.chdir("project")
    page = open_report(context, contents)
    click_button(page, "Enlarge", "#mistakes")
    image = page.locator("#viewer .large img")
    expect(image).to_have_js_property("naturalWidth", thumbnails.THUMBNAIL_SIZE)
    assert page.locator("a.path").count() == 0


def test_report_is_usable_with_the_keyboard(context, contents):
    page = open_report(context, contents)
    class_button = page.locator("#classes tbody button").first
    class_button.focus()
    for key in ("Enter", *["Tab"] * 8, "Enter", "ArrowRight"):
        page.keyboard.press(key)
    expect(page.locator("#viewer .path")).to_have_text("city/2.jpg")
    for key in ("Tab", "Tab", "Tab", "Space", "Escape", "Escape"):
        page.keyboard.press(key)
    expect(class_button).to_be_focused()
    assert save_labels(page) == {"city/2.jpg": "forest"}


@pytest.mark.parametrize("width", [320, 1280])
def test_report_fits_the_viewport_with_sufficient_contrast(context, contents, width):
    corrections = [Correction("city/1.jpg", "test", "x" * 200, "city")]
    page = open_report(context, replace(contents, applied_corrections=corrections))
    page.set_viewport_size({"width": width, "height": 700})
    exclude_mistake(page, 0)
    click_button(page, "city", "#classes")
    click_button(page, "Enlarge", "#gallery")
    script = "elements => elements.map(element => element.scrollWidth - element.clientWidth)"
    assert page.locator("html, dialog, .dialog-body").evaluate_all(script) == [0] * 5
    assert page.evaluate(MIN_CONTRAST_SCRIPT) >= 4.5


def test_report_handles_397_classes_and_39700_images(context, contents):
    rng, real_sample = np.random.default_rng(0), contents.samples[0]
    # Every sample has this digest, so the cache supplies all thumbnails.
    thumbnails.create_thumbnails(contents.root, [real_sample], 10**6)
    samples = []
    for index in range(39700):
        label, split = f"class {index // 100}", ("test", "train")[index % 2]
        samples.append(Sample(f"{label}/sun_{index:016}.jpg", label, split, real_sample.sha256))
    mistakes = {sample.path: f"class {rng.integers(1, 397)}" for sample in samples[100::8]}
    mistakes[samples[0].path] = "class 396"
    evidence = {
        path: [
            ClassEvidence(name, 0, rng.normal(size=21)) for name in (predicted, path.split("/")[0])
        ]
        for path, predicted in mistakes.items()
    }
    results = {"sek": build_results(samples, mistakes)}
    page = open_report(context, ReportContents(contents.root, samples, [], results, evidence))
    digest_bytes = 47 * len(samples)
    assert REPORT_PATH.stat().st_size < 5e6 + digest_bytes
    assert page.locator("#classes tbody tr").count() == 397

    page.locator("#around select").select_option("class 0")
    click_button(page, "class 0 taken for class 396", "#matrix")
    assert get_card_paths(page) == [samples[0].path]
    page.keyboard.press("Escape")
    page.locator("#classes").get_by_text("class 250", exact=True).click()
    paths = sorted(path for path in get_card_paths(page) if mistakes.get(path) != "class 250")
    assert paths == [sample.path for sample in samples[25000:25100]]
    page.keyboard.press("Escape")
    page.locator("#mistakes .all").click()
    page.locator("#gallery").get_by_text("Show more").click()
    assert len(set(get_card_paths(page))) == 400


def test_search_for_a_class_begins_with_its_mistakes_in_both_directions(context, contents):
    page = open_report(context, contents)
    for query in ("city", "CIT"):
        search_images(page, query)
        assert get_card_paths(page) == CITY_GALLERY
        click_button(page, "Mistakes", "#gallery")
        assert get_card_paths(page) == CITY_GALLERY[:3]
        click_button(page, "Other matches", "#gallery")
        assert get_card_paths(page) == ["city/duplicate.jpg"]
        page.keyboard.press("Escape")
    search_images(page, "3.jpg")
    assert get_card_paths(page) == ["forest/3.jpg", "city/3.jpg"]


def test_search_ignores_separators_case_and_accents(context, contents):
    classes = ["Café", "living_room", "living_room_annex"]
    samples = [Sample(f"img_{index}.jpg", name, "test") for index, name in enumerate(classes)]
    results = {"sek": build_results(samples, {})}
    page = open_report(context, ReportContents(contents.root, samples, [], results))
    expected_paths = {
        "living room": ["img_1.jpg"],
        "Living-Room": ["img_1.jpg"],
        "room living": ["img_1.jpg", "img_2.jpg"],
        "cafe": ["img_0.jpg"],
        "IMG_2": ["img_2.jpg"],
        "attic": [],
    }
    for query, paths in expected_paths.items():
        search_images(page, query)
        assert get_card_paths(page) == paths
        page.keyboard.press("Escape")


def test_partial_matrix_says_so_and_counts_every_mistake(context, contents):
    samples = [
        Sample(f"{i}/{j}.jpg", f"class {i:02}", "test") for i in range(100) for j in range(15)
    ]
    mistakes = {f"0/{j}.jpg": f"class {50 + j}" for j in range(14)}
    for i in range(10):  # These pairs fill the matrix, and the first has class 00.
        mistakes |= {f"{2 * i + 1}/{j}.jpg": f"class {2 * i:02}" for j in range(3)}
    mistakes["99/0.jpg"] = "class 00"
    results = {"sek": build_results(samples, mistakes)}
    page = open_report(context, ReportContents(contents.root, samples, [], results))
    expect(page.locator("#partial")).to_contain_text("16 of 100 classes")
    counts_by_row = [
        [int(text) for text in row.locator("td button").all_inner_texts()]
        for row in page.locator("#matrix tbody tr").all()
    ]
    assert [sum(counts) for counts in counts_by_row] == [15] * 16 + [1]
    click_button(page, "class 00 taken for other classes: 14 images", "#matrix")
    assert get_card_paths(page) == [f"0/{j}.jpg" for j in range(14)]
    page.keyboard.press("Escape")
    click_button(page, "other classes taken for class 00: 1 image", "#matrix")
    assert get_card_paths(page) == ["99/0.jpg"]


def test_class_table_is_sorted_and_filtered(context, contents):
    page = open_report(context, replace(contents, results={"sek": contents.results["sek"]}))
    expected_orders = [
        ("Precision", ["forest", "city", MARKUP_CLASS, "attic", "lake"]),
        ("Precision", [MARKUP_CLASS, "city", "forest", "attic", "lake"]),
        ("Class", [MARKUP_CLASS, "attic", "city", "forest", "lake"]),
    ]
    for column, names in expected_orders:
        click_button(page, column, "#classes thead")
        assert [row[0] for row in get_table_rows(page)] == names
    expect(page.locator("#classes [aria-sort=ascending]")).to_have_text("Class")
    page.get_by_label("Filter the table").fill("FOR")
    assert [row[0] for row in get_table_rows(page)] == ["forest"]
    expect(page.locator("#classes [role=status]")).to_have_text("1 of 5 shown")


def test_back_closes_one_dialog_at_a_time(context, contents):
    page = open_report(context, contents)
    open_dialogs = page.locator("dialog[open] h2")
    click_button(page, "city", "#classes")
    click_button(page, "Enlarge", "#gallery")
    page.keyboard.press("ArrowRight")
    page.go_back()
    expect(open_dialogs).to_have_text(["city"])
    page.go_back()
    expect(open_dialogs).to_have_count(0)

    # Closing a dialog in another way, or reloading, leaves no entry for Back to pass.
    for close_dialog in (partial(page.keyboard.press, "Escape"), page.reload):
        click_button(page, "city", "#classes")
        close_dialog()
        wait_for_history_entry_without_dialogs(page)
    page.go_back()
    assert page.url == "about:blank"


def wait_for_history_entry_without_dialogs(page):
    page.evaluate(
        """async () => {
          while (history.state) await new Promise((resolve) => setTimeout(resolve, 10));
        }"""
    )


def test_viewer_opens_at_the_top_on_a_phone(context, contents):
    page = open_report(context, contents)
    page.set_viewport_size({"width": 360, "height": 640})
    image = page.locator("#viewer .large img")
    click_button(page, "Enlarge city/1.jpg", "#mistakes")
    page.locator("#viewer .legend").scroll_into_view_if_needed()
    expect(image).not_to_be_in_viewport()
    click_button(page, "Close", "#viewer")
    click_button(page, "Enlarge city/1.jpg", "#mistakes")
    expect(image).to_be_in_viewport(ratio=1)


def test_arrow_keys_pass_the_images_own_class_in_the_chooser(context, contents):
    page = open_report(context, contents)
    click_button(page, "Enlarge city/1.jpg", "#mistakes")
    page.get_by_role("combobox", name="Choose its class").focus()
    for _ in (MARKUP_CLASS, "attic", "city", "forest", "lake"):
        page.keyboard.press("ArrowDown")
    expect(page.locator("#viewer footer")).to_be_hidden()  # Passing a class doesn't choose it.
    page.keyboard.press("Enter")
    expect(page.get_by_role("option", selected=True)).to_have_text("lake")

    page.keyboard.type("ATT")
    for key in ("ArrowLeft", "Enter", "Escape"):
        page.keyboard.press(key)
    assert save_labels(page) == {"city/1.jpg": "attic"}


def test_gallery_paths_are_copied_or_else_selected(context, contents):
    context.grant_permissions(["clipboard-read", "clipboard-write"])
    page = open_report(context, contents)
    click_button(page, "city", "#classes")
    click_button(page, "Missed", "#gallery")
    click_button(page, "Copy 2 paths", "#gallery")
    expect(page.locator("#gallery .copy")).to_contain_text("Copied")
    assert page.evaluate("navigator.clipboard.readText()") == "city/1.jpg\ncity/2.jpg\n"

    page.evaluate("delete Navigator.prototype.clipboard")  # As over HTTP from another host.
    click_button(page, "Copy 2 paths", "#gallery")
    expect(page.get_by_label("Text to copy")).to_have_value("city/1.jpg\ncity/2.jpg\n")
    expect(page.get_by_label("Text to copy")).to_be_focused()


@pytest.mark.parametrize("serves_dataset", [False, True])
def test_report_over_http_shows_linked_images_or_the_true_reason(
    browser, contents, monkeypatch, serves_dataset
):
    monkeypatch.setattr(thumbnails, "MAX_LINKABLE_THUMBNAILS", 0)
    contents = replace(contents, root=contents.root.resolve())
    Path("project").mkdir()
    monkeypatch.chdir("project")
    write_location_stylesheet(Path(), contents.root)
    write_report(contents)
    server_root = contents.root.parent if serves_dataset else Path.cwd()
    handler = partial(SimpleHTTPRequestHandler, directory=server_root)
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server, browser.new_page() as page:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        url_path = REPORT_PATH.resolve().relative_to(server_root).as_posix()
        page.goto(f"http://127.0.0.1:{server.server_port}/{url_path}")
        click_button(page, "Enlarge city/2.jpg", "#mistakes")
        if serves_dataset:
            expect(page.locator("#viewer .large img")).to_have_js_property("naturalWidth", 640)
        else:
            expect(page.locator("#viewer .missing")).to_contain_text("web server doesn't serve")
        server.shutdown()


def test_evaluate_report_separates_the_labels_that_the_model_lacks(context, contents, monkeypatch):
    monkeypatch.setattr(thumbnails, "MAX_LINKABLE_THUMBNAILS", 0)
    samples = [sample for sample in contents.samples if sample.split == "test"]
    mistakes = {"city/1.jpg": "forest", SPECIAL_PATH: "city"}
    results = {"sek": evaluate_predictions(samples, ["city", "forest"], mistakes)}
    command = CommandRun("evaluate", Path("model.safetensors"), REPORT_PATH)
    page = open_report(
        context, ReportContents(contents.root, samples, [], results, command=command)
    )
    assert get_card_paths(page, "#mistakes") == ["city/1.jpg"]
    assert get_card_paths(page, "#ood") == [SPECIAL_PATH]
    assert get_table_rows(page, "#ood") == [[MARKUP_CLASS, "1", "0.0%", "100.0%"]]
    assert get_table_rows(page)[0] == ["city", "4", "75.0%", "100.0%", "85.7%"]
    assert page.locator("#matrix tbody tr").count() == 2
    click_button(page, "city", "#classes")
    assert SPECIAL_PATH not in get_card_paths(page)  # It doesn't count against the precision.
    page.keyboard.press("Escape")
    for link in page.locator("a[href^='#']").all():
        assert page.locator(link.get_attribute("href")).count() == 1

    click_button(page, "Enlarge", "#mistakes")
    expect(page.locator("#viewer .large img")).to_have_js_property("naturalWidth", 640)
    page.locator("#viewer").get_by_label("Leave out").check()
    expect(page.locator("#viewer footer")).to_contain_text("scenelab evaluate again with --corr")


def test_unchecked_labels_are_marked_and_never_called_accuracy(context, contents):
    samples = [sample for sample in contents.samples if sample.label in ("city", "forest")]
    unchecked_paths = {"city/1.jpg"}
    results = evaluate_predictions(
        samples, ["city", "forest"], {"city/1.jpg": "forest"}, unchecked_paths=unchecked_paths
    )
    page = open_report(
        context,
        ReportContents(
            contents.root, samples, [], {"sek": results}, unchecked_paths=unchecked_paths
        ),
    )
    expect(page.locator("#mistakes .card")).to_contain_text("Labelled city · unchecked")
    text = page.locator("#accept").text_content().replace("accept.accuracy", "").lower()
    assert "agreement of those accepted" in text
    assert "accuracy" not in text
    assert "right" not in text
