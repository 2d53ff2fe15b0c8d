"""Correcting labels in the report, in Chromium."""

import json
import shutil
from dataclasses import replace
from pathlib import Path

import pytest
from playwright.sync_api import expect

from scenelab.datasets.correction_history import guard_against_stale_save
from scenelab.datasets.corrections import (
    CORRECTIONS_PATH,
    CorrectionRow,
    CorrectionTable,
    read_correction_table,
    resolve_corrections,
)
from scenelab.datasets.manifest import read_manifest
from scenelab.errors import ScenelabError
from scenelab.evaluation.audit import Finding
from scenelab.files import format_csv_row
from scenelab.pipeline.prepare import run_prepare
from tests.integration.report.pages import (
    REPORT_PATH,
    choose_class,
    click_button,
    exclude_mistake,
    get_card_paths,
    open_report,
    open_tab,
    save_corrections,
    save_labels,
    write_report,
)
from tests.reports import MARKUP_CLASS, SPECIAL_PATH
from tests.tiny_pipeline import run_tiny_pipeline


def run_pipeline(contents, corrections_text):
    """Write corrections.csv, check it as `prepare` does, and regenerate the report."""
    CORRECTIONS_PATH.write_bytes(corrections_text.encode())
    with guard_against_stale_save(CORRECTIONS_PATH):
        paths = [sample.path for sample in contents.samples]
        table = read_correction_table(CORRECTIONS_PATH, paths)
    write_report(replace(contents, correction_table=table))
    return table


def test_edits_are_saved_after_existing_rows_and_survive_a_reload(context, contents):
    existing_rows = [
        CorrectionRow("@deleted.jpg", "", extra_cells=("a, b",)),
        CorrectionRow("city/1.jpg", "city", extra_cells=("mine",)),
    ]
    table = CorrectionTable(existing_rows, ("note",))
    page = open_report(context, replace(contents, correction_table=table))
    assert get_card_paths(page, "#labels") == ["forest/4.jpg", SPECIAL_PATH]
    for checkbox in page.locator("#labels").get_by_label("Label as").all():
        checkbox.check()
    exclude_mistake(page, 0)
    exclude_mistake(page, 1)
    page.locator("#mistakes").get_by_label("Leave out").nth(1).uncheck()
    click_button(page, "Enlarge forest/3.jpg", "#mistakes")
    choose_class(page, "lake")
    page.keyboard.press("Escape")
    expect(page.locator("#mistakes").get_by_label("Label as lake")).to_be_checked()
    assert page.locator("b b, td b, td i").count() == 0

    digests = {sample.path: sample.sha256 for sample in contents.samples}
    expected_rows = [
        ("@deleted.jpg", "", "", ("a, b",)),
        ("city/1.jpg", "", digests["city/1.jpg"], ("mine",)),
        ("forest/4.jpg", MARKUP_CLASS, digests["forest/4.jpg"], ("",)),
        (SPECIAL_PATH, "city", digests[SPECIAL_PATH], ("",)),
        ("forest/3.jpg", "lake", digests["forest/3.jpg"], ("",)),
    ]
    first_text = save_corrections(page)
    page.reload()
    for text in (first_text, save_corrections(page)):
        rows = run_pipeline(contents, text).rows
        assert [(*row[:3], row.extra_cells) for row in rows] == expected_rows
    page.reload()
    expect(page.locator("body > footer")).to_be_hidden()
    expect(page.locator("#unapplied")).to_be_hidden()


@pytest.mark.parametrize(("last_note", "byte_order_mark"), [("plain", ""), ("Küche", "\ufeff")])
def test_saved_csv_matches_the_python_writer(context, contents, last_note, byte_order_mark):
    notes = ["=1", "\n=1", "\nx", "\r=1", "\t1", " +1", "\x01@a", "''-1", "a;b", '"', last_note]
    rows = [CorrectionRow("a.jpg", "", extra_cells=(note,)) for note in notes]
    table = CorrectionTable(rows, ("note",))
    page = open_report(context, replace(contents, correction_table=table))
    exclude_mistake(page, 0)
    expected = "".join(map(format_csv_row, [table.header, *(row.cells for row in rows)]))
    assert "'\n=1" in expected
    assert save_corrections(page).startswith(byte_order_mark + expected)


@pytest.mark.parametrize(
    "existing_text", ["", "path,label\n", "\ufeffNote;Label;Path\r\nmine;lake;forest\\4.JPG\r\n"]
)
def test_prepare_reads_saved_edits_whatever_the_existing_format(context, contents, existing_text):
    run_pipeline(contents, existing_text)
    page = open_tab(context)
    for checkbox in page.locator("#labels").get_by_label("Label as").all():
        checkbox.check()
    text = save_corrections(page)
    digests = {sample.path: sample.sha256 for sample in contents.samples}
    changes, _ = resolve_corrections(run_pipeline(contents, text), contents.samples, digests)
    assert changes == {"forest/4.jpg": MARKUP_CLASS, SPECIAL_PATH: "city"}
    assert ("mine" in text) == ("mine" in existing_text)


def test_tabs_share_their_edits(context, contents):
    first_tab, second_tab = open_report(context, contents), open_tab(context)
    for index in range(3):
        exclude_mistake(first_tab, index)
    second_tab.locator("#labels").get_by_label("Leave out").first.check()
    expect(first_tab.locator("body > footer .count")).to_have_text("4 corrections")
    first_tab.reload()
    assert len(save_labels(first_tab)) == 4


def test_old_tab_saves_on_top_of_the_newest_opened_report(context, contents):
    old_tab = open_report(context, contents)
    run_pipeline(contents, "path,label\ncity/0.jpg,lake\n")
    open_tab(context)
    exclude_mistake(old_tab, 0)
    expect(old_tab.locator("body > footer")).to_contain_text("1 earlier row")
    rows = run_pipeline(contents, save_corrections(old_tab)).rows
    assert [row.path for row in rows] == ["city/0.jpg", "city/1.jpg"]


def test_prepare_refuses_a_save_from_a_tab_that_missed_a_run(context, contents):
    old_tab = open_report(context, contents)
    run_pipeline(contents, "path,label\ncity/0.jpg,lake\n")
    exclude_mistake(old_tab, 0)
    with pytest.raises(ScenelabError, match=r"outdated report.*city/0\.jpg"):
        run_pipeline(contents, save_corrections(old_tab))


@pytest.mark.parametrize("edited_labels", [{}, {"city/1.jpg": "lake"}])
def test_row_changed_by_hand_returns_only_when_restored(context, contents, edited_labels):
    page = open_report(context, contents)
    exclude_mistake(page, 0)
    run_pipeline(contents, save_corrections(page))
    edited_rows = [("path", "label"), *edited_labels.items()]
    run_pipeline(contents, "".join(map(format_csv_row, edited_rows)))
    page.reload()
    exclude_mistake(page, 1)
    assert save_labels(page) == edited_labels | {"city/2.jpg": ""}
    click_button(page, "Restore", "#unapplied")
    rows = run_pipeline(contents, save_corrections(page)).rows
    assert {row.path: row.label for row in rows} == {"city/1.jpg": "", "city/2.jpg": ""}


def test_save_merges_with_a_file_edited_since_the_last_run(context, contents):
    run_pipeline(contents, "path,label\ncity/0.jpg,lake\ncity/3.jpg,lake\n")
    page = open_tab(context)
    exclude_mistake(page, 0)
    file_input = page.locator("body > footer").get_by_label("Merge with it")
    CORRECTIONS_PATH.write_text("name,age\n")
    file_input.set_input_files(CORRECTIONS_PATH)
    expect(page.locator("body > footer").get_by_role("alert")).to_contain_text("no header")

    CORRECTIONS_PATH.write_bytes(b'Note;Label;Path\r\n"a;""b""";forest;City\\3.jpg\r\n')
    file_input.set_input_files(CORRECTIONS_PATH)
    expect(page.locator("body > footer")).to_contain_text("1 earlier row")
    page.reload()
    rows = run_pipeline(contents, save_corrections(page)).rows
    assert [(row.path, row.label, *row.extra_cells) for row in rows] == [
        ("city/3.jpg", "forest", 'a;"b"'),
        ("city/1.jpg", "", ""),
    ]


@pytest.mark.parametrize(
    "script",
    [
        "Object.defineProperty(window, 'localStorage', { get() { throw new Error('denied'); } })",
        "Storage.prototype.setItem = () => { throw new Error('quota exceeded'); }",
    ],
)
def test_refused_storage_shows_a_warning_and_guards_the_reload(context, contents, script):
    context.add_init_script(script)
    page = open_report(context, contents)
    exclude_mistake(page, 0)
    expect(page.locator("body > footer").get_by_role("alert")).to_contain_text("refuses storage")
    with page.expect_event("dialog") as dialog:
        page.evaluate("setTimeout(() => location.reload())")
    assert dialog.value.type == "beforeunload"
    dialog.value.dismiss()
    assert save_labels(page) == {"city/1.jpg": ""}


def test_edit_does_not_apply_to_a_replaced_image(context, contents):
    page = open_report(context, contents)
    exclude_mistake(page, 0)
    exclude_mistake(page, 1)
    shutil.copy(contents.root / "city/0.jpg", contents.root / "city/1.jpg")
    contents.samples[1] = contents.samples[0]._replace(path="city/1.jpg")
    assert save_labels(open_report(context, contents)) == {"city/2.jpg": ""}


def test_edits_stored_by_an_earlier_release_can_be_restored(context, contents):
    page = open_report(context, contents)
    script = "value => localStorage.setItem(`scenelab ${location.pathname} ../my%20images`, value)"
    page.evaluate(script, json.dumps([["city/1.jpg", "lake"]]))
    page.reload()
    click_button(page, "Restore", "#unapplied")
    assert save_labels(page) == {"city/1.jpg": "lake"}


def test_choosing_the_first_files_own_class_relabels_the_conflicting_file(context, contents):
    conflict = Finding("city/4.jpg", "conflict", 1, "", "forest/4.jpg")
    page = open_report(context, replace(contents, findings=[conflict]))
    click_button(page, "Enlarge", "#labels")
    choose_class(page, "city")
    expect(page.get_by_role("option", selected=True)).to_have_text("city")
    page.keyboard.press("Escape")
    assert save_labels(page) == {"forest/4.jpg": "city"}

    click_button(page, "Enlarge", "#labels")
    choose_class(page, "city")
    expect(page.locator("#viewer footer")).to_be_hidden()


def test_saved_corrections_round_trip_through_the_pipeline(
    context, dataset_directory, tmp_path, monkeypatch
):
    root = shutil.copytree(dataset_directory, tmp_path / "images")
    shutil.copy(root / "city/0.jpg", root / "forest/copy.jpg")
    project = tmp_path / "project"
    project.mkdir()
    monkeypatch.chdir(project)
    params = run_tiny_pipeline(Path(), root)
    assert tmp_path.name not in REPORT_PATH.read_text("utf-8")

    page = open_tab(context)
    click_button(page, "Under two labels", "#labels")
    click_button(page, "Enlarge city/0.jpg", "#labels")
    choose_class(page, "city")
    page.keyboard.press("Escape")
    CORRECTIONS_PATH.write_bytes(save_corrections(page).encode())
    run_prepare(params, Path())
    labels = {sample.path: sample.label for sample in read_manifest(Path("data/manifest.csv"))}
    assert {labels.get("city/0.jpg"), labels.get("forest/copy.jpg")} - {None} == {"city"}

    CORRECTIONS_PATH.write_text("path,label\n")
    run_prepare(params, Path())
    CORRECTIONS_PATH.write_bytes(save_corrections(page).encode())
    with pytest.raises(ScenelabError, match="outdated report"):
        run_prepare(params, Path())
