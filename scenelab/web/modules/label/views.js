// The view tabs, each view's instructions, and the state of the action buttons.

import { createElement, findElement, findElements, setChildren } from "scenelab/components/dom.js";
import { formatCount, formatInteger } from "scenelab/components/format.js";
import { mode } from "scenelab/label/api.js";
import { isSelectionSkipped } from "scenelab/label/decisions.js";
import { canUndo } from "scenelab/label/edits.js";
import { loadScreen } from "scenelab/label/screens.js";
import { getClassNames, getFocusedCard, isPending, store, subscribe } from "scenelab/label/store.js";

const VIEWS = {
  next: {
    title: "To label",
    hint: "Choose a class for each image whose suggestion is wrong or missing, then confirm the screen.",
    emptyText: "No image is left to label, apart from near-duplicates of labelled ones.",
  },
  random: {
    title: "Random sample",
    hint: "These become the test split, so they have no suggestions. Each one narrows the interval.",
    emptyText: "No image is left for the random sample.",
  },
  incomplete: {
    title: "Incomplete",
    hint: "These were labelled before a class existed. Add any label that is missing, then confirm the screen.",
    emptyText: "Every labelled image has been checked for every class.",
  },
  labelled: { title: "Labelled", hint: "Most recent first.", emptyText: "No image has this label yet." },
  skipped: { title: "Skipped", hint: "These are not in labels.csv.", emptyText: "No image is skipped." },
  search: { hint: "Select the matches and choose their class.", emptyText: "No image has been indexed yet." },
  suspects: {
    title: "Suspects",
    hint: "The audit doubts these labels. Relabel or leave out the wrong ones, then confirm that the rest are right.",
    emptyText: "No suspect label is left.",
  },
  unchecked: {
    title: "Unchecked",
    hint: "A model gave these labels. Relabel the wrong ones, then confirm that the rest are right.",
    emptyText: "No unchecked label is left.",
  },
  corrected: { title: "Reviewed", hint: "Most recent first.", emptyText: "No label has been reviewed." },
  excluded: { title: "Left out", hint: "Restore an image, or choose a class for it.", emptyText: "No image is left out." },
};

subscribe("workspace screen", renderViewTabs);
subscribe("screen", renderInstructions);
subscribe("workspace screen cards selection loading", updateButtons);

export function loadNextView() {
  const names = store.workspace.views.map(({ name }) => name);
  loadScreen({ view: names[(names.indexOf(store.screen.request.view) + 1) % names.length] });
}

function renderViewTabs() {
  const container = findElement("#views");
  const { views } = store.workspace;
  const renderedNames = findElements("button", container).map((button) => button.dataset.argument);
  if (renderedNames.join() !== views.map(({ name }) => name).join()) {
    setChildren(container, views.map(({ name }) =>
      createElement("button", { "data-command": "loadView", "data-argument": name },
        VIEWS[name].title, " ", createElement("span"))));
  }
  for (const [index, button] of findElements("button", container).entries()) {
    const { name, count } = views[index];
    button.setAttribute("aria-current", name === store.screen.request.view);
    findElement("span", button).textContent = count === null ? "" : formatInteger(count);
  }
}

function renderInstructions() {
  const { request, total, is_waiting: isWaiting } = store.screen;
  const { hint, emptyText } = VIEWS[request.view];
  const offset = request.offset ?? 0;
  const needsClasses = mode === "label" && getClassNames().length === 0;
  const hasPages = total !== null && total > store.cards.length && store.cards.length > 0;
  const hasFilterFocus = document.activeElement.matches("#instructions select");
  setChildren(findElement("#instructions"),
    request.view === "search" && createElement("b", {}, describeSearch(request)),
    createElement("p", {}, needsClasses ? "Start by naming the classes that these images belong to." : hint),
    needsClasses && createElement("button", { class: "primary", "data-command": "editClasses" }, "Add classes"),
    hasPages && createElement("span", { class: "detail" },
      `${formatInteger(offset + 1)}–${formatInteger(offset + store.cards.length)} of ${formatInteger(total)}`),
    request.view === "labelled" && renderClassFilter(request),
    request.view === "search" && createElement("button", { "data-command": "loadFirstView" }, "Close search"));
  if (hasFilterFocus) findElement("#instructions select")?.focus();

  const placeholder = findElement("#placeholder");
  placeholder.hidden = store.cards.length > 0;
  const error = store.workspace.extraction?.error;
  if (isWaiting) placeholder.textContent = "Extracting features. Images appear here as soon as they are ready…";
  else placeholder.textContent = error ? `Extraction stopped: ${error}` : emptyText;
}

function describeSearch({ text, path, file }) {
  return text ? `“${text}”` : `Similar to ${path ?? file.name ?? "your image"}`;
}

function renderClassFilter(request) {
  const names = getClassNames();
  const select = createElement("select", { "aria-label": "Show one class" },
    ["All classes", ...names].map((name) => createElement("option", {}, name)));
  select.selectedIndex = names.indexOf(request.class_name) + 1;
  select.addEventListener("change", () => loadScreen({ view: "labelled", class_name: names[select.selectedIndex - 1] }));
  return select;
}

function updateButtons() {
  const { request, next_offset: nextOffset } = store.screen;
  const hasSelection = store.selectedCards.size > 0;
  const pendingCount = store.cards.filter(isPending).length;
  let confirmText = nextOffset === null ? "Done" : "Next screen";
  if (pendingCount > 0 && mode === "review") {
    confirmText = `${formatCount(pendingCount, "label")} ${pendingCount === 1 ? "is" : "are"} right`;
  } else if (pendingCount > 0) {
    confirmText = `Confirm ${formatCount(pendingCount, "suggestion")}`;
  }
  const skipText = mode === "review" ? "Leave out" : "Skip";

  findElement("#confirm span").textContent = confirmText;
  findElement("#confirm").disabled = store.cards.length === 0;
  findElement("#previous-page").hidden = !(request.offset > 0);
  findElement("#skip span").textContent = isSelectionSkipped() ? "Restore" : skipText;
  findElement("#undo").disabled = !canUndo();
  for (const button of findElements("#skip, #enlarge, #similar")) button.disabled = !hasSelection;
  for (const button of findElements("#accept")) button.disabled = !getFocusedCard()?.alternative;
}
