// Display the progress, the counts that act as filters, and the grid of cards.

import { createElement, findElement, findElements, setChildren } from "scenelab/components/dom.js";
import { formatCount, formatInteger } from "scenelab/components/format.js";
import { renderImageGrid } from "scenelab/components/image_grid.js";
import { listLabels, renderCard } from "scenelab/server/cards.js";
import { getStatus } from "scenelab/server/queue.js";

const STATUS_NAMES = { all: "All", accept: "Accepted", review: "To review", unknown: "Unknown", failed: "Failed" };
const PAGE_SIZE = 200;

// A filter's key is `status:<name>` or `label:<name>`.
const ALL_KEY = "status:all";
let selectedKey = ALL_KEY;
const filterButtons = new Map();
let gridEntries = [];
const renderedCards = new Map(); // Maps each displayed entry to its element and status.

/** Bring the page up to date with `queue`. Elements that haven't changed keep their focus. */
export function renderResults(queue) {
  const entries = queue.listEntries();
  const entriesByKey = groupEntries(entries);
  const countEntries = (status) => entriesByKey.get(`status:${status}`)?.length ?? 0;
  if (!entriesByKey.has(selectedKey)) selectedKey = ALL_KEY;

  const finishedCount = entries.length - countEntries("pending");
  const classifiedCount = finishedCount - countEntries("failed");
  const failures = countEntries("failed") > 0 ? `, ${formatInteger(countEntries("failed"))} failed` : "";
  findElement("#results").hidden = entries.length === 0;
  setChildren(findElement("#status"),
    `Classified ${formatInteger(classifiedCount)} of ${formatCount(entries.length, "image")}${failures}`);
  Object.assign(findElement("progress"),
    { max: entries.length || 1, value: finishedCount, hidden: finishedCount === entries.length });
  findElement("#download").disabled = classifiedCount === 0;
  findElement("#retry").hidden = !entries.some(canRetry);

  renderFilters(entriesByKey, () => renderResults(queue));
  renderGrid(entriesByKey.get(selectedKey) ?? [], queue);
}

export function canRetry(entry) {
  return Boolean(entry.error && entry.file);
}

function groupEntries(entries) {
  const entriesByKey = new Map();
  for (const entry of entries) {
    const labelKeys = entry.record ? listLabels(entry.record).map((label) => `label:${label}`) : [];
    for (const key of [ALL_KEY, `status:${getStatus(entry)}`, ...labelKeys]) {
      if (!entriesByKey.has(key)) entriesByKey.set(key, []);
      entriesByKey.get(key).push(entry);
    }
  }
  return entriesByKey;
}

function renderFilters(entriesByKey, onSelect) {
  function updateButton(key, name) {
    if (!filterButtons.has(key)) {
      const onclick = () => {
        selectedKey = key;
        onSelect();
      };
      filterButtons.set(key, createElement("button", { onclick }, createElement("bdi", {}, name), createElement("span")));
    }
    const button = filterButtons.get(key);
    const count = entriesByKey.get(key)?.length ?? 0;
    button.lastChild.textContent = ` (${formatInteger(count)})`;
    button.disabled = count === 0;
    button.setAttribute("aria-pressed", key === selectedKey);
    return button;
  }

  const statuses = Object.keys(STATUS_NAMES).filter((status) => status !== "failed" || entriesByKey.has("status:failed"));
  const labelKeys = [...entriesByKey.keys()].filter((key) => key.startsWith("label:")).sort();
  replaceIfChanged(findElement("#decision-filters"),
    statuses.map((status) => updateButton(`status:${status}`, STATUS_NAMES[status])));
  replaceIfChanged(findElement("#label-filters"), labelKeys.map((key) => updateButton(key, key.slice("label:".length))));
}

function renderGrid(entries, queue) {
  function createCard(entry) {
    const element = renderCard(entry, () => canRetry(entry) && queue.queueEntries([entry]));
    renderedCards.set(entry, { element, status: getStatus(entry), error: entry.error });
    return element;
  }

  if (!haveSameItems(entries, gridEntries)) {
    const pageSize = Math.max(PAGE_SIZE, findElements("#grid .card").length);
    gridEntries = entries;
    renderedCards.clear();
    setChildren(findElement("#grid"), renderImageGrid(entries, createCard, { pageSize }));
  }
  for (const [entry, { element, status, error }] of renderedCards) {
    if (status !== getStatus(entry) || error !== entry.error) element.replaceWith(createCard(entry));
  }
}

function replaceIfChanged(parent, children) {
  if (!haveSameItems([...parent.children], children)) setChildren(parent, children);
}

function haveSameItems(first, second) {
  return first.length === second.length && first.every((item, index) => item === second[index]);
}
