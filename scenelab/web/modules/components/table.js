// Sort and filter the rows of a table.

import { createElement, findElements, setChildren } from "scenelab/components/dom.js";
import { createMatcher } from "scenelab/components/search.js";

const collator = new Intl.Collator(undefined, { numeric: true });

/**
 * Turn each header cell that has `data-column`, a column index, into a button that sorts the rows.
 * A body cell's `data-value` is its sort key: a name in the first column, and a number in the
 * others. Cells without one sort last in both directions.
 */
export function enableSorting(table) {
  const headers = findElements("th[data-column]", table);
  for (const header of headers) {
    const toggleOrder = () => {
      const isAscending = header.ariaSort !== "ascending";
      for (const other of headers) other.ariaSort = null;
      header.ariaSort = isAscending ? "ascending" : "descending";
      sortRows(table.tBodies[0], Number(header.dataset.column), isAscending ? 1 : -1);
    };
    setChildren(header, createElement("button", { class: "sort", onclick: toggleOrder }, [...header.childNodes]));
  }
}

/** Show only the rows whose first cell's `data-value` matches the text in `input`. */
export function enableFiltering(table, input, statusElement) {
  input.addEventListener("input", () => {
    const isMatch = createMatcher(input.value);
    const rows = [...table.tBodies[0].rows];
    for (const row of rows) row.hidden = !isMatch(row.cells[0].dataset.value);
    const visibleCount = rows.filter((row) => !row.hidden).length;
    setChildren(statusElement, visibleCount < rows.length && `${visibleCount} of ${rows.length} shown`);
  });
}

function sortRows(body, columnIndex, sign) {
  const compareValues = columnIndex === 0 ? collator.compare : (first, second) => first - second;
  const rows = [...body.rows].sort((firstRow, secondRow) => {
    const [first, second] = [firstRow, secondRow].map((row) => row.cells[columnIndex].dataset.value);
    if (first === undefined || second === undefined) return (first === undefined) - (second === undefined);
    return sign * compareValues(first, second);
  });
  body.append(...rows);
}
