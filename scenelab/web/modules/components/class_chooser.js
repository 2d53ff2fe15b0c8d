// A filterable list of classes, after WAI-ARIA's combobox pattern.
//
// Arrow keys only move the highlight, and Enter or a click chooses. A native select element would
// choose every class that the arrow keys pass.

import { createElement, setChildren } from "scenelab/components/dom.js";
import { filterNames, findExactName } from "scenelab/components/search.js";

const STEP_BY_KEY = { ArrowDown: 1, ArrowUp: -1 };

let chooserCount = 0;

/**
 * Create a chooser. Call its `update` after the classes or the selection change elsewhere.
 * @param {object} options
 * @param {string} options.label The text field's visible label.
 * @param {() => string[]} options.getClasses
 * @param {(name: string) => void} options.onChoose
 * @param {(name: string) => boolean} [options.isSelected] Selected classes have a tick.
 * @param {boolean} [options.isMultiple] Whether several classes can be selected at once.
 * @param {(name: string) => void} [options.onCreate] If set, a new name can be typed and added.
 * @returns {{element: Element, update: () => void, focus: () => void}}
 */
export function createClassChooser({
  label, getClasses, onChoose, isSelected = () => false, isMultiple = false, onCreate,
}) {
  chooserCount += 1;
  const listId = `class-chooser-${chooserCount}`;
  let options = [];
  let activeIndex = -1;

  const list = createElement("ul", {
    id: listId,
    role: "listbox",
    tabindex: -1,
    "aria-label": "Classes",
    "aria-multiselectable": isMultiple,
    onmousedown: (event) => event.preventDefault(), // Keeps the focus where it is.
  });
  const input = createElement("input", {
    type: "text",
    role: "combobox",
    placeholder: onCreate ? "Type to filter or add" : "Type to filter",
    autocomplete: "off",
    autocapitalize: "none",
    spellcheck: false,
    "aria-controls": listId,
    "aria-expanded": true,
    "aria-autocomplete": "list",
    oninput() {
      update();
      setActiveIndex(input.value.trim() ? 0 : -1);
    },
    onkeydown: handleKey,
  });

  function update() {
    const query = input.value.trim();
    const classes = getClasses();
    options = filterNames(classes, query).map((name) => ({ name, isNew: false }));
    if (onCreate && query && findExactName(classes, query) === undefined) options.push({ name: query, isNew: true });
    const { scrollTop } = list;
    setChildren(list, options.map(renderOption));
    list.scrollTop = scrollTop;
    markActiveOption();
  }

  function renderOption({ name, isNew }, index) {
    return createElement("li", {
      id: `${listId}-${index}`,
      role: "option",
      "aria-selected": !isNew && isSelected(name),
      onclick: () => chooseOption(index),
    }, isNew ? ["Add “", createElement("bdi", {}, name), "”"] : createElement("bdi", {}, name));
  }

  function markActiveOption() {
    for (const [index, item] of [...list.children].entries()) item.classList.toggle("active", index === activeIndex);
    input.setAttribute("aria-activedescendant", list.children[activeIndex]?.id ?? "");
  }

  function setActiveIndex(index) {
    activeIndex = index;
    markActiveOption();
    list.children[index]?.scrollIntoView({ block: "nearest" });
  }

  function chooseOption(index) {
    const { name, isNew } = options[index];
    input.value = "";
    if (isNew) onCreate(name);
    else onChoose(name);
    update();
    setActiveIndex(options.findIndex((option) => option.name === name));
  }

  function handleKey(event) {
    if (event.isComposing) return;
    const step = STEP_BY_KEY[event.key];
    if (step && options.length > 0) {
      const start = activeIndex < 0 && step < 0 ? 0 : activeIndex;
      setActiveIndex((start + step + options.length) % options.length);
    } else if (event.key === "Enter") {
      if (options[activeIndex]) chooseOption(activeIndex);
    } else {
      return;
    }
    event.preventDefault();
    event.stopPropagation();
  }

  update();
  const element = createElement("div", { class: "class-chooser" },
    createElement("label", {}, label, " ", input), list, createElement("p", {}, "No class matches."));
  return { element, update, focus: () => input.focus() };
}
