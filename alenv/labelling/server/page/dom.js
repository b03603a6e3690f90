// Element builders. The server concatenates this directory's scripts into one module.
// User text only ever becomes text nodes and attribute values, never markup.

const SVG_NAMESPACE = "http://www.w3.org/2000/svg";
const PALETTE = ["#3b78c3", "#e08a2c", "#3f9e6b", "#cf5560", "#8a6bc4",
                 "#2aa5b5", "#c968a8", "#9a7252", "#97a32e", "#5c6b8a"];
const GOLDEN_ANGLE = 137.5; // Keeps any number of hues apart.

const $ = (selector) => document.querySelector(selector);
const formatPercent = (fraction) => `${Math.round(100 * fraction)}%`;
const formatCount = (count) => count.toLocaleString("en");
const formatNodeCount = (count) => `${formatCount(count)} ${count === 1 ? "node" : "nodes"}`;
const formatClass = (name) => new Map(state.status.display_names).get(name) ?? name;
const normalizeText = (text) => text.normalize("NFKD").replace(/\p{M}/gu, "").toLowerCase().trim();

/** Replaces the children of `element`. Nested arrays are flattened and falsy children omitted. */
function setChildren(element, ...children) {
  element.replaceChildren(...children.flat(Infinity).filter((child) => child || child === 0));
  return element;
}

/** Creates an element from a selector such as "p.note". Attributes that are false or null are omitted. */
function createElement(namespace, selector, attributes, children) {
  const [tag, ...classNames] = selector.split(".");
  const element = namespace ? document.createElementNS(namespace, tag) : document.createElement(tag);
  element.classList.add(...classNames);
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) element.addEventListener(name.slice(2), value);
    else if (name === "style") Object.assign(element.style, value);
    else if (value !== false && value != null) element.setAttribute(name, value === true ? "" : value);
  }
  return setChildren(element, children);
}
const html = (selector, attributes = {}, ...children) => createElement(null, selector, attributes, children);
const svg = (selector, attributes = {}, ...children) => createElement(SVG_NAMESPACE, selector, attributes, children);

const createPanel = (heading, ...children) => html("section.panel", {}, html("h2", {}, heading), children);
const createNote = (...children) => html("p.note", {}, children);
const createPendingNote = () => createNote("Computing…");
const createKeyHint = (key) => html("kbd", { "aria-hidden": "true" }, key);
const createName = (name) => html("bdi.name", { title: name }, name);
const createDot = (name) => html("i.dot", { style: { background: getClassColour(name) } });
const createBar = (fraction, background) =>
  html("span.bar", {}, html("i", { style: { width: formatPercent(fraction), background } }));
const createMessagePanel = (heading, text) =>
  html("section.panel.message", {}, html("h1", {}, heading), html("p", {}, text));

/** Renders a label, which is an array of class names or of one number, as chips. */
function createChips(label, isMarked = () => false) {
  const createChip = (name) =>
    html(isMarked(name) ? "mark.chip" : "span.chip", { title: formatClass(name) }, createDot(name), html("bdi", {}, formatClass(name)));
  return html("span.chips", {}, label.length ? label.map(createChip) : html("span.note", {}, "no class"));
}

function getClassColour(name) {
  const index = state.status.classes.indexOf(name);
  if (index < 0) return getLabelType().defaultColour;
  return PALETTE[index] ?? `hsl(${(index * GOLDEN_ANGLE) % 360} 45% 55%)`;
}

/** Wraps a click handler so that the second click of a double click, which would hit the next view, is ignored. */
const ignoreDoubleClick = (action) => (event) => {
  if (event.detail <= 1) action();
};

function createButton(classNames, action, attributes, ...children) {
  return html(`button${classNames}`, { type: "button", onclick: ignoreDoubleClick(action), ...attributes }, children);
}
