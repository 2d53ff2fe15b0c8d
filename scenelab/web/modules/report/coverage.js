// The accuracy-coverage curve. Coverage is the fraction of the test images that are accepted.

import { renderLineChart } from "scenelab/components/chart.js";
import { findElement, setChildren } from "scenelab/components/dom.js";
import { formatPercent } from "scenelab/components/format.js";
import { activeMethod, getPrediction, terms } from "scenelab/report/data.js";
import { openGallery } from "scenelab/report/gallery.js";
import { isMisclassified } from "scenelab/report/mistakes.js";

// Accuracy at a lower coverage is too noisy to set the range of the y axis.
const MIN_STABLE_COVERAGE = 0.05;

export function showCoverage() {
  const points = computeCurvePoints();
  setChildren(findElement("#threshold"), describeThreshold(activeMethod));

  const slider = findElement("#share");
  const showSelectedPoint = () => {
    const point = points[slider.value];
    setChildren(findElement("#curve"), renderCurve(points, point));
    setChildren(findElement("output"),
      `At a confidence of ${point.confidence.toFixed(3)} or more, ${formatPercent(point.coverage)} of the `,
      `images are accepted, and ${formatPercent(point.accuracy)} of those ${terms.correct}.`);
    findElement("#left").onclick = () =>
      openGallery("Left for review", [{ images: activeMethod.testImages.slice(point.acceptedCount) }]);
  };
  const initialCoverage = activeMethod.coverage || 0.5;
  slider.max = points.length - 1;
  slider.value = Math.max(0, points.findLastIndex((point) => point.coverage <= initialCoverage));
  slider.oninput = showSelectedPoint;
  showSelectedPoint();
}

function describeThreshold({ targetAccuracy, coverage, acceptedAccuracy, acceptanceNote }) {
  const target = targetAccuracy
    && `The target among accepted images is ${formatPercent(targetAccuracy)}: the dashed line. `;
  if (!coverage) return [target, acceptanceNote || "No test image is accepted."];
  return [
    target,
    `The model's threshold was set on held-out training images. On the test images it accepts ${formatPercent(coverage)}, `,
    `of which ${formatPercent(acceptedAccuracy)} ${terms.correct}: the dot. `,
    acceptanceNote,
  ];
}

/** Return a point for each distinct confidence, since a threshold can't separate equal ones. */
function computeCurvePoints() {
  const { testImages } = activeMethod;
  const points = [];
  let correctCount = 0;
  for (const [index, image] of testImages.entries()) {
    if (!isMisclassified(image)) correctCount += 1;
    const { confidence } = getPrediction(image);
    const nextImage = testImages[index + 1];
    if (nextImage && getPrediction(nextImage).confidence === confidence) continue;
    const acceptedCount = index + 1;
    const coverage = acceptedCount / testImages.length;
    points.push({ acceptedCount, coverage, accuracy: correctCount / acceptedCount, confidence });
  }
  return points;
}

/** Return the bottom of the y axis: a multiple of 4%, so that each tick is a whole percentage. */
function computeMinAccuracy(points) {
  let lowest = Math.min(0.99, activeMethod.targetAccuracy ?? 1, activeMethod.acceptedAccuracy ?? 1);
  for (const { coverage, accuracy } of points) {
    if (coverage >= MIN_STABLE_COVERAGE) lowest = Math.min(lowest, accuracy);
  }
  return Math.floor(lowest * 25) / 25;
}

function renderCurve(points, selectedPoint) {
  const { targetAccuracy, coverage, acceptedAccuracy } = activeMethod;
  return renderLineChart({
    label: `${terms.accuracy} against the share accepted`,
    points: points.map((point) => ({ x: point.coverage, y: point.accuracy })),
    xAxis: { title: "Share accepted, most confident first" },
    yAxis: { title: `${terms.accuracy} of those accepted`, min: computeMinAccuracy(points) },
    target: { y: targetAccuracy },
    selectedX: selectedPoint.coverage,
    marker: coverage && { x: coverage, y: acceptedAccuracy },
  });
}
