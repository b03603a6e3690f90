// The card of a node or pair: attributes, neighbourhood, prediction and existing answers.

const ROW_HEIGHT = 30;
const DEPTH_X = [14, 96, 128]; // Horizontal position of the node, its neighbours and theirs.
const LONG_VALUE_LENGTH = 200;
const SCROLLING_VALUE_LENGTH = 600;
const WORD_PATTERN = /([\p{L}\p{M}\p{N}]+)/u;

function createNodePanel(card) {
  const attributes = card.attributes.map(([name, value]) => [
    html("dt", {}, name),
    html(value.length > LONG_VALUE_LENGTH ? "dd.long" : "dd", { dir: "auto", tabindex: value.length > SCROLLING_VALUE_LENGTH && 0 }, value),
  ]);
  return html("section.panel.node", { "data-node": card.node },
    (card.title || card.pair) && html("h2", {}, `${card.node_type} `, html("bdi", {}, card.node)),
    card.pair ? createPairTable(card.pair) : html("h1", { dir: "auto" }, card.title || `${card.node_type} ${card.node}`),
    attributes.length > 0 && html("dl", {}, attributes));
}

/** Returns `text` with the words marked that `otherText` lacks. Case, accents and order are ignored. */
function markDifferences(text, otherText) {
  if (!otherText) return text;
  const otherWords = new Set(otherText.split(WORD_PATTERN).map(normalizeText));
  return text.split(WORD_PATTERN).map((part, index) =>
    index % 2 && !otherWords.has(normalizeText(part)) ? html("mark", {}, part) : part);
}

function createPairTable({ left, right, columns }) {
  const createCell = (text, otherText) =>
    html("td", { dir: "auto" }, html("div.value", {}, text ? markDifferences(text, otherText) : html("span.note", {}, "–")));
  return html("table.pair", {},
    html("tr", {}, html("td"), [left, right].map((name) => html("th", { scope: "col", dir: "auto" }, name))),
    columns.map(([name, leftText, rightText]) =>
      html("tr", {}, html("th", { scope: "row" }, name), createCell(leftText, rightText), createCell(rightText, leftText))));
}

/** Flattens relations into one row per heading and neighbour. `parentIndex` is the row that a second-hop node is linked to. */
function flattenRelations(relations) {
  const rows = [];
  for (const relation of relations) {
    if (relation.heading !== "neighbours") rows.push({ note: relation.heading, depth: 1 });
    for (const neighbour of relation.neighbours) {
      const parentIndex = rows.push({ ...neighbour, depth: 1 }) - 1;
      for (const second of neighbour.neighbours) rows.push({ ...second, depth: 2, parentIndex });
    }
    const hiddenCount = relation.total_count - relation.neighbours.length;
    if (hiddenCount) rows.push({ note: `and ${formatCount(hiddenCount)} more`, depth: 1 });
  }
  return rows;
}

function createNeighbourhoodPanel(card) {
  const rows = flattenRelations(card.relations);
  if (!rows.length) return !card.pair && createPanel("Neighbourhood", createNote("It has no neighbours."));
  const getY = (index) => ROW_HEIGHT * (index + 0.5);
  const centreY = getY((rows.length - 1) / 2);
  const [centreX, firstX, secondX] = DEPTH_X;

  const createEdge = (row, index) => {
    const y = getY(index);
    if (row.depth === 2) return svg("path.edge", { d: `M${firstX} ${getY(row.parentIndex)} V${y - 10} q0 10 10 10 H${secondX}` });
    const sign = { out: 1, in: -1 }[row.direction];
    return [
      svg("path.edge", { d: `M${centreX} ${centreY} C${(centreX + firstX) / 2} ${centreY} ${centreX + 14} ${y} ${firstX - 22} ${y} H${firstX}` }),
      sign && svg("path.arrow", { d: `M${firstX - 15 + 4 * sign} ${y} l${-8 * sign} -4 v8 z` }),
    ];
  };
  const createMarker = (row, index) => {
    const [x, y, colour] = [DEPTH_X[row.depth], getY(index), row.label && getClassColour(row.label[0])];
    if (!row.is_target) return svg("rect.marker", { x: x - 5, y: y - 5, width: 10, height: 10, rx: 2 });
    return svg("circle.marker", { cx: x, cy: y, r: row.depth === 1 ? 6 : 4.5, style: colour ? { fill: colour, stroke: colour } : {} });
  };
  const mapNodeRows = (create) => rows.map((row, index) => !row.note && create(row, index));
  const createText = (row) =>
    html(`li.depth-${row.depth}`, {},
      row.note ? html("span.note", {}, row.note) : createName(row.name),
      row.label && createChips(row.label),
      row.summary && html("span.summary", { title: row.summary }, row.summary));

  return createPanel("Neighbourhood", html("div.drawing", {},
    svg("svg", { width: secondX + 8, height: ROW_HEIGHT * rows.length, "aria-hidden": "true" },
      mapNodeRows(createEdge), mapNodeRows(createMarker), svg("circle.centre", { cx: centreX, cy: centreY, r: 10 })),
    html("ul", {}, rows.map(createText))));
}

/** Shows the prediction at once, and its attributions when the server has computed them. */
function createPredictionPanel({ node, prediction }, picker) {
  const panel = html("section.panel", { hidden: true });
  const createAttribution = ({ name, label, weight }) =>
    html("li", {}, createName(name), createChips(label), html("span.figure", {}, formatPercent(weight)));
  const render = ({ prediction: shown, attributions = [] }) => {
    if (!shown) return;
    panel.hidden = false;
    picker.setProbabilities?.(shown.probabilities);
    const confidence = getLabelType().formatCertainty(shown.confidence);
    setChildren(panel, html("h2", {}, "Prediction"),
      html("p.prediction", {}, createChips(shown.label), html("span.note", {}, confidence)),
      attributions.length > 0 && [
        createNote("The labelled nodes that weigh most in it:"),
        html("ul.attributions", {}, attributions.map(createAttribution)),
      ]);
  };
  render({ prediction });
  // An explanation is optional, so a failure leaves the panel as it is.
  const load = () => fetchComputed("explanation", { node }).then(render, () => {});
  return { panel, load };
}

/** Lists `answers`, which are [annotator, label] entries, with the classes marked that not all of them share. */
function createAnswerList(answers) {
  const isDifferent = (name) => getLabelType().isDisputedPart(name, answers.map(([, label]) => label));
  return html("ul.answers", {}, answers.map(([annotator, label]) => html("li", {}, createName(annotator), createChips(label, isDifferent))));
}

function createGuidelinesPanel() {
  const { guidelines } = state.status;
  return guidelines && createPanel("Guidelines", html("p.guidelines", { dir: "auto", tabindex: guidelines.length > SCROLLING_VALUE_LENGTH && 0 }, guidelines));
}

/** Shows a card with further panels for each area of the workspace; `view` is as for showView. */
function showCard(card, { subject, side, context }, view) {
  showView(html("div.workspace", {},
    html("div.subject", {}, createNodePanel(card), subject),
    html("div.side", {}, side),
    html("div.context", {}, createGuidelinesPanel(), context, createNeighbourhoodPanel(card))), view);
  $("#announcement").textContent = `${card.node_type} ${card.node}. ${card.title}`;
}
