"""Open and operate a report in Chromium."""

import csv
import io
import os
from itertools import count
from pathlib import Path

from scenelab.report.page import render_report

REPORT_PATH = Path("results/report.html")
MODIFICATION_TIMES = count(1_700_000_000, 60)
# Returns the lowest WCAG contrast ratio of any visible text with its background.
MIN_CONTRAST_SCRIPT = """() => {
  const parseColor = (text) => [...text.match(/[\\d.]+/g).map(Number), 1];
  const blend = (top, bottom) => bottom.map((value, i) => top[i] * top[3] + value * (1 - top[3]));
  const getBackground = (element) => (element
    ? blend(parseColor(getComputedStyle(element).backgroundColor),
      getBackground(element.parentElement))
    : [255, 255, 255]);
  const linearize = (value) =>
    (value <= 10 ? value / 3294 : ((value / 255 + 0.055) / 1.055) ** 2.4);
  const getLuminance = (color) =>
    [0.2126, 0.7152, 0.0722].reduce((sum, weight, i) => sum + weight * linearize(color[i]), 0);
  const textElements = [...document.body.querySelectorAll("*")].filter((element) =>
    element.checkVisibility() && [...element.childNodes].some((node) => node.data?.trim()));
  return Math.min(...textElements.map((element) => {
    const foreground = getLuminance(parseColor(getComputedStyle(element).color));
    const ratio = (foreground + 0.05) / (getLuminance(getBackground(element)) + 0.05);
    return Math.max(ratio, 1 / ratio);
  }));
}"""


def write_report(contents):
    REPORT_PATH.parent.mkdir(exist_ok=True)
    REPORT_PATH.write_text(render_report(contents), "utf-8")
    timestamp = next(MODIFICATION_TIMES)  # The page reads it with a resolution of one second.
    os.utime(REPORT_PATH, (timestamp, timestamp))


def open_tab(context):
    page = context.new_page()
    page.goto(REPORT_PATH.resolve().as_uri())
    return page


def open_report(context, contents):
    write_report(contents)
    return open_tab(context)


def get_card_paths(page, selector="#gallery"):
    return page.locator(f"{selector} .card .path").all_text_contents()


def click_button(page, name, selector="body"):
    page.locator(selector).get_by_role("button", name=name).first.click()


def choose_class(page, name):
    page.locator("#viewer").get_by_role("option", name=name, exact=True).click()


def search_images(page, query):
    page.locator("#search input").fill(query)
    page.keyboard.press("Enter")


def get_table_rows(page, selector="#classes"):
    rows = page.locator(f"{selector} tbody tr:visible").all_inner_texts()
    return [row.split("\t") for row in rows]


def exclude_mistake(page, index):
    page.locator("#mistakes").get_by_label("Leave out").nth(index).check()


def save_corrections(page):
    with page.expect_download() as download:
        click_button(page, "Save corrections.csv", "body > footer")
    assert download.value.suggested_filename == "corrections.csv"
    return download.value.path().read_bytes().decode()


def save_labels(page):
    rows = csv.DictReader(io.StringIO(save_corrections(page).removeprefix("\ufeff")))
    return {row["path"]: row["label"] for row in rows}
