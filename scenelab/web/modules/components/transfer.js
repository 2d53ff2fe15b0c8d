// Hand text to the user, as a download or through the clipboard.

import { createElement, setChildren } from "scenelab/components/dom.js";

export function downloadCsv(fileName, text) {
  const file = new Blob([text], { type: "text/csv" });
  createElement("a", { href: URL.createObjectURL(file), download: fileName }).click();
}

/** Render a button that copies `getText()`, or shows it selected if the clipboard is unavailable. */
export function renderCopyButton(label, getText) {
  const status = createElement("span", { role: "status" });

  async function copyText() {
    const text = getText();
    try {
      await navigator.clipboard.writeText(text);
      setChildren(status, " Copied.");
    } catch {
      // The Clipboard API needs a secure context, which HTTP from another host isn't.
      const textArea = createElement("textarea", { readonly: "", rows: 4, "aria-label": "Text to copy" }, text);
      setChildren(status, " Copy the selected text.", textArea);
      textArea.select();
    }
  }

  return createElement("div", { class: "copy" }, createElement("button", { onclick: copyText }, label), status);
}
