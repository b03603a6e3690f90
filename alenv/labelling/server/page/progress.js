// The progress view. Each section reloads when the labels change; the slower ones arrive later.

const MAX_ROWS_WITHOUT_SCROLLING = 10;
const DENSE_MAP_POINT_COUNT = 500;

function createEstimate({ scores, note }) {
  return [
    scores.map(({ metric, value, low, high }) => html("div", {},
      html("p.headline", {}, html("b", {}, value), html("span", {}, metric)),
      createNote(`90% interval: ${low} to ${high}.`))),
    createNote(note),
  ];
}

function createStages({ names, index, text, fraction }) {
  return [
    html("ol.stages", {}, names.map((name, position) => html("li", { "aria-current": position === index && "step" }, name))),
    fraction !== null && html("progress", { value: fraction, "aria-label": names[index] }),
    createNote(text),
  ];
}

/** Plots `points`, which are [label count, value, low, high]. It is drawn at `width` pixels, so its text stays legible. */
function createCurve(points, isPercentage, width) {
  const [height, left, right, top, bottom] = [220, 42, 20, 10, 38];
  const [firstCount, lastCount] = [points[0][0], points.at(-1)[0]];
  const minimum = Math.max(-1, Math.min(0.8, Math.floor(5 * Math.min(...points.map((point) => point[2]))) / 5));
  const getX = (count) => left + ((width - left - right) * (count - firstCount)) / (lastCount - firstCount);
  const getY = (value) => top + ((height - top - bottom) * (1 - Math.max(value, minimum))) / (1 - minimum);
  const getLine = (column) => points.map((point) => `${getX(point[0])},${getY(point[column])}`);
  const formatValue = (value) => (isPercentage ? formatPercent(value) : value.toFixed(2));
  const getTicks = (start, end) => [0, 1, 2, 3, 4].map((step) => start + (step * (end - start)) / 4);
  const summary = `The estimate went from ${formatValue(points[0][1])} to ${formatValue(points.at(-1)[1])}.`;
  return svg("svg.curve", { viewBox: `0 0 ${width} ${height}`, role: "img", "aria-label": summary },
    getTicks(minimum, 1).map((tick) => [
      svg("path.gridline", { d: `M${left} ${getY(tick)} H${width - right}` }),
      svg("text", { x: left - 8, y: getY(tick) + 4, "text-anchor": "end" }, formatValue(tick)),
    ]),
    [...new Set(getTicks(firstCount, lastCount).map(Math.round))].map((tick) =>
      svg("text", { x: getX(tick), y: height - 21, "text-anchor": "middle" }, tick)),
    svg("text", { x: (left + width - right) / 2, y: height - 3, "text-anchor": "middle" }, "labels"),
    svg("polygon.band", { points: [...getLine(2), ...getLine(3).reverse()].join(" ") }),
    svg("polyline.line", { points: getLine(1).join(" ") }));
}

/** Creates a table with a bar per row. `rows` are [name, count, text of the optional third column]. */
function createCountTable(headings, rows, getColour) {
  const maximum = Math.max(1, ...rows.map((row) => row[1]));
  const hasThirdColumn = rows.some((row) => row[2]);
  return html("table.counts", {},
    html("tr", {}, html("th", { colspan: 2 }, headings[0]), html("th", {}, headings[1]), hasThirdColumn && html("th", {}, headings[2])),
    rows.map(([name, count, text]) => html("tr", {},
      html("th", { scope: "row" }, createName(formatClass(name))),
      html("td.wide", {}, createBar(count / maximum, getColour(name))),
      html("td", {}, formatCount(count)),
      hasThirdColumn && html("td", {}, text ?? "–"))));
}

/** Plots `points`, which are [x, y, name, label, is labelled]. */
function createMap(points) {
  const getColour = getLabelType().createColourScale(points.map((point) => point[3]));
  const getFill = (label) => (label ? getColour(label) : "var(--faint)");
  const radius = points.length > DENSE_MAP_POINT_COUNT ? 2.6 : 4;
  const createPoint = ([x, y, name, label, isLabelled]) =>
    svg(isLabelled ? "circle.labelled" : "circle", { cx: 8 + 544 * x, cy: 8 + 364 * y, r: radius + 1.2 * isLabelled, style: { fill: getFill(label) } },
      svg("title", {}, label ? `${name}: ${formatClass(label)}` : name));
  return [
    svg("svg.map", { viewBox: "0 0 560 380", role: "img", "aria-label": "A map of the graph" },
      points.toSorted((a, b) => a[4] - b[4]).map(createPoint)),
    createNote(`${formatNodeCount(points.length)}, similar ones close together. ${getLabelType().mapLegend}; ringed nodes have a label.`),
  ];
}

/** Fetches the file first, since a plain download link fails without a message. */
function createDownloadButton(text, query) {
  const download = async () => {
    button.disabled = true;
    try {
      const url = URL.createObjectURL(await (await fetchChecked(buildUrl("predictions.csv", query))).blob());
      html("a", { href: url, download: "predictions.csv" }).click();
      setTimeout(() => URL.revokeObjectURL(url), 60_000);
    } catch (error) {
      showError(new Error(`The download failed. ${error.message}`));
    }
    button.disabled = false;
  };
  const button = createButton("", download, {}, text);
  return button;
}

async function openProgressView() {
  const labelType = getLabelType();
  const [stages, estimate, curve, agreement, reliability, map] = Array.from({ length: 6 }, () => html("div.stack"));
  const [labels, annotators] = [html("div.scrollable"), html("div.scrollable")];
  for (const section of [estimate, map]) section.append(createPendingNote());
  let [labelCounts, recalls] = [[], new Map()];

  const renderLabels = () => {
    labels.tabIndex = labelCounts.length > MAX_ROWS_WITHOUT_SCROLLING ? 0 : -1;
    const rows = labelCounts.map(([name, count]) => [name, count, recalls.get(name)]);
    setChildren(labels, rows.length ? createCountTable([labelType.valueHeading, "Labels", "Recall (90% interval)"], rows, getClassColour) : createNote("None yet."));
  };
  const renderers = {
    progress(content) {
      labelCounts = labelType.sortLabelCounts(content.label_counts);
      renderLabels();
      setChildren(annotators, content.annotators.length > 0 && createCountTable(["Annotator", "Answers", "Agreement"], content.annotators, () => "var(--faint)"));
      setChildren(agreement, createNote(content.agreement));
    },
    estimate(content) {
      recalls = new Map(content.recalls);
      renderLabels();
      setChildren(estimate, createEstimate(content));
      setChildren(reliability, content.reliability.map((text) => createNote(text)));
    },
    curve: ({ points, is_percentage: isPercentage }) => setChildren(curve, points.length > 1 && createCurve(points, isPercentage, curve.parentElement.firstChild.clientWidth)),
    map: ({ points }) => setChildren(map, createMap(points)),
  };
  const [loadedVersions, loadingRoutes] = [new Map(), new Set()];
  async function loadSection(route) {
    if (loadingRoutes.has(route) || loadedVersions.get(route) === state.status.version) return;
    loadingRoutes.add(route);
    try {
      const content = await fetchComputed(route);
      loadedVersions.set(route, content.version);
      renderers[route](content);
    } finally {
      loadingRoutes.delete(route);
    }
  }
  const refresh = () => {
    setChildren(stages, state.status.stage && createStages(state.status.stage));
    for (const route of Object.keys(renderers)) loadSection(route).catch(showError);
  };

  showView(html("div.overview", {},
    html("div.side", {},
      state.status.stage && createPanel("Error bound", stages),
      createPanel("Estimate", estimate, curve),
      createPanel("Labels", labels)),
    html("div.side", {},
      createPanel("Map", map),
      createPanel("Annotators", annotators, agreement, reliability),
      createPanel("Predictions", html("div.actions", {},
        createDownloadButton("Download CSV"),
        labelType.hasClasses && createDownloadButton("With probabilities", { probabilities: true }))))), { refresh, onHistoryChange: refresh });
  refresh();
}
