// A line chart in SVG.

import { createSvgElement } from "scenelab/components/dom.js";
import { formatWholePercent } from "scenelab/components/format.js";

const PLOT = { left: 52, top: 12, width: 330, height: 190 };
const TICK_FRACTIONS = [0, 0.25, 0.5, 0.75, 1];

/**
 * Render a line through `points`. A value outside its axis is drawn at the axis's end.
 * @param {object} chart
 * @param {{x: number, y: number}[]} chart.points
 * @param {string} chart.label The chart's accessible name.
 * @param {{title: string, min?: number, max?: number, format?: (value: number) => string}} chart.xAxis
 *   By default, an axis runs from 0 to 1 and its ticks are percentages.
 * @param {object} chart.yAxis As `xAxis`.
 * @param {{x?: number, y?: number}} [chart.target] Each value is drawn as a dashed line.
 * @param {number} [chart.selectedX] Drawn as a solid vertical line.
 * @param {{x: number, y: number}} [chart.marker] Drawn as a dot.
 */
export function renderLineChart({ points, label, xAxis, yAxis, target = {}, selectedX, marker }) {
  const [x, y] = [xAxis, yAxis].map((axis) => ({ min: 0, max: 1, format: formatWholePercent, ...axis }));
  const scaleX = (value) => PLOT.left + PLOT.width * getAxisFraction(x, value);
  const scaleY = (value) => PLOT.top + PLOT.height * (1 - getAxisFraction(y, value));
  const renderHorizontalLine = (value, className = "") => Number.isFinite(value) && createSvgElement("line",
    { class: className, x1: scaleX(x.min), x2: scaleX(x.max), y1: scaleY(value), y2: scaleY(value) });
  const renderVerticalLine = (value, className) => Number.isFinite(value) && createSvgElement("line",
    { class: className, x1: scaleX(value), x2: scaleX(value), y1: scaleY(y.min), y2: scaleY(y.max) });

  const ticks = TICK_FRACTIONS.map((fraction) => {
    const [xValue, yValue] = [x, y].map(({ min, max }) => min + fraction * (max - min));
    return [
      renderHorizontalLine(yValue),
      renderText({ x: 46, y: scaleY(yValue) + 4, "text-anchor": "end" }, y.format(yValue)),
      renderText({ x: scaleX(xValue), y: 220 }, x.format(xValue)),
    ];
  });
  const vertices = points.map((point) => `${scaleX(point.x).toFixed(1)},${scaleY(point.y).toFixed(1)}`);
  return createSvgElement("svg", { viewBox: "0 0 400 244", role: "img", "aria-label": label },
    ticks,
    renderText({ x: PLOT.left + PLOT.width / 2, y: 239 }, x.title),
    renderText({ transform: "translate(10 107) rotate(-90)" }, y.title),
    renderHorizontalLine(target.y, "target"),
    renderVerticalLine(target.x, "target"),
    renderVerticalLine(selectedX, "selected"),
    createSvgElement("polyline", { points: vertices.join(" ") }),
    marker && createSvgElement("circle", { cx: scaleX(marker.x), cy: scaleY(marker.y), r: 5 }));
}

function getAxisFraction({ min, max }, value) {
  return max > min ? Math.min(1, Math.max(0, (value - min) / (max - min))) : 0;
}

function renderText(attributes, text) {
  return createSvgElement("text", { "text-anchor": "middle", ...attributes }, text);
}
