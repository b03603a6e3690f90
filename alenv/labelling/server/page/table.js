// The table of all nodes, with search, filters and bulk actions.

const SEARCH_DELAY_MILLISECONDS = 250;
const MAX_PREVIEW_ROWS = 8;
const STATUS_OPTIONS = [["labelled", "Labelled"], ["unlabelled", "Unlabelled"], ["skipped", "Skipped"], ["disputed", "Disputed"]];
const SORT_OPTIONS = [["recent", "Latest answer"], ["uncertain", "Least confident"], ["confident", "Most confident"]];
const CONFIDENCE_OPTIONS = [["0-0.5", "Below 50%"], ["0-0.8", "Below 80%"], ["0.8-1", "80% or more"], ["0.95-1", "95% or more"], ["0.99-1", "99% or more"]];

// Stored outside the view, so that the table is as it was left after a correction.
const tableQuery = { search: "", status: "", label: "", prediction: "", confidence: "", annotator: "", sort: "", offset: 0 };

function createFilters(annotators, reload) {
  const setFilter = (name, value) => Object.assign(tableQuery, { [name]: value, offset: 0 });
  const createSelect = (name, caption, emptyText, options) => {
    const current = tableQuery[name];
    const entries = [["", emptyText], ...options];
    if (!entries.some(([value]) => value === current)) entries.push([current, current]);
    const onchange = ({ target }) => (setFilter(name, target.value), reload());
    return html("label", {}, html("span.note", {}, caption), html("select", { "aria-label": caption, onchange },
      entries.map(([value, text]) => html("option", { value, selected: value === current }, text))));
  };
  let timer;
  const oninput = ({ target }) => {
    setFilter("search", target.value);
    clearTimeout(timer);
    timer = setTimeout(() => target.isConnected && reload(), SEARCH_DELAY_MILLISECONDS);
  };
  const classOptions = state.status.classes.map((name) => [name, formatClass(name)]);
  return html("div.filters", {},
    html("label.search", {}, html("span.note", {}, "Search"),
      html("input", { type: "search", placeholder: "Id, text or group", maxlength: 200, value: tableQuery.search, oninput })),
    createSelect("status", "Status", "Any", STATUS_OPTIONS),
    getLabelType().hasClasses && [
      createSelect("label", "Label", "Any", classOptions),
      createSelect("prediction", "Prediction", "Any", classOptions),
      createSelect("confidence", "Confidence", "Any", CONFIDENCE_OPTIONS),
    ],
    createSelect("annotator", "Annotator", "Any", annotators.map((name) => [name, name])),
    createSelect("sort", "Order", "Original", SORT_OPTIONS));
}

/** Opens a picker whose answer replaces the label of every node of `selection`. */
function openBulkPicker(selection, count, rows) {
  const submit = (label, mayCreate) => postChange("bulk", { ...selection, action: "label", label, may_create: mayCreate }, openNodesView);
  const [picker, cancel] = [createPicker(submit), () => openNodesView().catch(showError)];
  const preview = rows.slice(0, MAX_PREVIEW_ROWS);
  showView(html("div.workspace", {},
    html("section.panel.subject", {}, html("h1", {}, `Label ${formatNodeCount(count)}`),
      html("ul.attributions", {}, preview.map((row) => html("li", {}, createName(row.name || row.node), row.label && createChips(row.label)))),
      count > preview.length && createNote(`and ${formatCount(count - preview.length)} more`)),
    html("div.side", {}, createAnswerPanel("One label for all", picker, ["Back to the table", "Esc", cancel])),
    html("div.context", {}, createGuidelinesPanel())), { picker, cancel });
}

function createResults({ rows, total_count: totalCount, offset, page_size: pageSize, result_id: resultId }, reload) {
  const toolbar = html("div.toolbar");
  const createCheckbox = (name, onchange) => html("input", { type: "checkbox", "aria-label": name, onchange });
  const checkboxes = rows.map((row) => createCheckbox(`Select ${row.node}`, () => renderToolbar(false)));
  const pageCheckbox = createCheckbox("Select this page", () => {
    for (const checkbox of checkboxes) checkbox.checked = pageCheckbox.checked;
    renderToolbar(false);
  });

  function renderToolbar(isEveryMatchSelected) {
    const selectedRows = rows.filter((_, index) => checkboxes[index].checked);
    const count = isEveryMatchSelected ? totalCount : selectedRows.length;
    const selection = { result_id: resultId, nodes: isEveryMatchSelected ? null : selectedRows.map((row) => row.node) };
    const createAction = (action, text, isApplicable) => (isEveryMatchSelected || selectedRows.some(isApplicable))
      && createButton("", () => postChange("bulk", { ...selection, action }, reload), {}, text);
    pageCheckbox.checked = rows.length > 0 && selectedRows.length === rows.length;
    if (!count) return setChildren(toolbar, createNote(`${formatNodeCount(totalCount)}. Open one to correct it, or select several.`));
    setChildren(toolbar, html("p", {}, `${formatCount(count)} selected`),
      pageCheckbox.checked && count < totalCount && createButton("", () => renderToolbar(true), {}, `Select all ${formatCount(totalCount)}`),
      createButton("", () => openBulkPicker(selection, count, selectedRows), {}, "Set label…"),
      createAction("confirm", "Confirm predictions", (row) => row.prediction && !row.label),
      createAction("clear", "Remove labels", (row) => row.annotators),
      createAction("reopen", "Reopen skipped", (row) => row.status === "skipped"));
  }

  const createRow = (row, index) => html("tr", { "data-node": row.node },
    html("td", {}, html("label", {}, checkboxes[index])),
    html("th", { scope: "row" }, createButton(".link", () => openCorrection(row.node).catch(showError), {},
      createName(row.name || row.node), row.name && html("bdi.note", {}, row.node))),
    html("td", {}, row.label ? createChips(row.label) : row.status !== "unlabelled" && html("span.note", {}, row.status)),
    html("td.predicted", {}, row.prediction && [createChips(row.prediction), html("span.figure", {}, row.confidence)]),
    html("td.note", {}, createName(row.annotators)));
  const createPageButton = (text, newOffset) => html("button", {
    disabled: newOffset < 0 || newOffset >= totalCount,
    onclick: () => ((tableQuery.offset = newOffset), reload().then(() => scrollTo(0, 0))),
  }, text);

  renderToolbar(false);
  return [toolbar,
    html("table.nodes", {},
      html("tr", {}, html("td", {}, html("label", {}, pageCheckbox)), ["Node", "Label", "Prediction", "Annotator"].map((text) => html("th", { scope: "col" }, text))),
      rows.map(createRow)),
    totalCount > pageSize && html("div.pager", {},
      createPageButton("Previous", offset - pageSize),
      createNote(`${formatCount(offset + 1)} to ${formatCount(offset + rows.length)} of ${formatCount(totalCount)}`),
      createPageButton("Next", offset + pageSize))];
}

async function openNodesView() {
  const results = html("div.results");
  let latestRequest = 0;
  async function reload() {
    const request = ++latestRequest;
    results.inert = true; // A bulk action must not apply to rows that the filters no longer describe.
    const content = await fetchComputed("nodes", tableQuery).catch(showError);
    if (request !== latestRequest) return;
    results.inert = false;
    if (content) setChildren(results, createResults(content, reload));
  }
  const content = await fetchComputed("nodes", tableQuery);
  setChildren(results, createResults(content, reload));
  showView(html("section.panel", {}, createFilters(content.annotators, reload), results), { onHistoryChange: reload });
}
