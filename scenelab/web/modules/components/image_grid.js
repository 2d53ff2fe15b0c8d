// Images with fallbacks, cards, and a grid that renders its cards in pages.

import { createElement, findElement, setChildren } from "scenelab/components/dom.js";
import { formatInteger } from "scenelab/components/format.js";

const DEFAULT_PAGE_SIZE = 200;

/**
 * Render the first of `urls` that loads, or else a placeholder.
 * @param {(string | undefined)[]} urls Falsy entries are skipped.
 * @param {{alt: string, placeholderText?: string, loading?: "lazy" | "eager"}} options
 */
export function renderImageWithFallback(urls, { alt, placeholderText = "No preview", loading = "lazy" }) {
  const remainingUrls = urls.filter(Boolean);
  const placeholder = createElement("span", { class: "missing" }, placeholderText);
  if (remainingUrls.length === 0) return placeholder;

  const element = createElement("img", {
    alt,
    loading,
    src: remainingUrls.shift(),
    onerror() {
      if (remainingUrls.length > 0) element.src = remainingUrls.shift();
      else element.replaceWith(placeholder);
    },
  });
  return element;
}

/**
 * Render a card: a button that holds `image`, above `caption` and `controls`.
 * @param {{image: Node, buttonAttributes: object, caption?: any, controls?: any}} parts
 *   `buttonAttributes` are as for `createElement`, such as `aria-label` and `onclick`.
 */
export function renderImageCard({ image, buttonAttributes, caption, controls }) {
  return createElement("figure", { class: "card" },
    createElement("button", buttonAttributes, image),
    caption && createElement("figcaption", {}, caption),
    controls);
}

/** Render a path that can wrap after each slash, as a link if there is an `href`. */
export function renderPath(path, href) {
  const segments = path.split(/(?<=\/)/).map((segment) => [segment, createElement("wbr")]);
  if (!href) return createElement("span", { class: "path" }, segments);
  return createElement("a", { class: "path", href, target: "_blank" }, segments);
}

/**
 * Render a grid of the first `pageSize` items, and a button that appends the next page.
 * @param {object[]} items
 * @param {(item: object, index: number) => Element} renderCard
 */
export function renderImageGrid(items, renderCard, { pageSize = DEFAULT_PAGE_SIZE } = {}) {
  const grid = createElement("div", { class: "cards" });
  const moreButton = createElement("button", { onclick: appendPage });

  function appendPage() {
    const start = grid.children.length;
    grid.append(...items.slice(start, start + pageSize).map((item, offset) => renderCard(item, start + offset)));
    const remainingCount = items.length - grid.children.length;
    setChildren(moreButton, `Show more (${formatInteger(remainingCount)} left)`);
    moreButton.hidden = remainingCount === 0;
    if (start > 0) findElement("button", grid.children[start])?.focus();
  }

  appendPage();
  return [grid, moreButton];
}
