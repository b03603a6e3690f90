// The page's state, its requests, and the parts of the page that every view shares.

const TOKEN = new URLSearchParams(location.search).get("token");
const RETRY_MILLISECONDS = 700;
const OFFLINE_MESSAGE = "The server does not answer. Every earlier answer is saved, and this page continues when the server is back.";

const state = {
  annotator: "",
  status: null, // The latest job status from the server.
  view: {}, // The current view's {picker, skip, cancel, refresh, onHistoryChange}.
  viewController: new AbortController(), // Aborts the reads of a view that was replaced.
  isSaving: false,
  writeEpoch: 0, // Changes when a write starts or ends; a read that overlaps one has a stale status.
  dismissedNotices: new Set(JSON.parse(sessionStorage.getItem("alenv-dismissed"))),
};

const buildUrl = (route, query = {}) =>
  `api/${route}?${new URLSearchParams({ name: state.annotator, ...query, token: TOKEN })}`;

/** Returns the response if it is successful, and otherwise throws an error with a message for the user. */
async function fetchChecked(url, options) {
  const response = await fetch(url, options).catch((error) => {
    throw error.name === "AbortError" ? error : new Error(OFFLINE_MESSAGE);
  });
  if (response.ok) return response;
  const content = await response.json().catch(() => ({}));
  // Without a JSON body, any status but 500 comes from a proxy.
  throw new Error(content.error ?? (response.status === 500 ? "The server failed. Its terminal shows the cause." : OFFLINE_MESSAGE));
}

/** Reads a route for the current view. Rejects with an AbortError if the view is replaced first. */
async function fetchJson(route, query) {
  const [{ signal }, epoch] = [state.viewController, state.writeEpoch];
  const content = await (await fetchChecked(buildUrl(route, query), { signal })).json();
  signal.throwIfAborted();
  if (content.status && epoch === state.writeEpoch) renderStatus(content.status);
  return content;
}

/** Reads a route whose result a background model computes, and retries while it is pending. */
async function fetchComputed(route, query) {
  const { signal } = state.viewController;
  for (;;) {
    const content = await fetchJson(route, query);
    if (!content.is_pending) return content;
    await new Promise((resolve) => setTimeout(resolve, RETRY_MILLISECONDS));
    signal.throwIfAborted();
  }
}

/** Sends one change and passes the response to `onSaved`. Only one is in flight, so no input answers an unseen node. */
async function postChange(route, body, onSaved) {
  if (state.isSaving) return;
  const { signal } = state.viewController;
  setSaving(true);
  try {
    const headers = { "content-type": "application/json" };
    const options = { method: "POST", headers, body: JSON.stringify({ name: state.annotator, ...body }) };
    const content = await (await fetchChecked(buildUrl(route), options)).json();
    renderStatus(content.status);
    $("#message").textContent = $("#message").title = content.message;
    $("#error").textContent = content.warning;
    if (!signal.aborted) await onSaved(content);
  } catch (error) {
    showError(error);
  }
  setSaving(false);
}

function setSaving(isSaving) {
  state.isSaving = isSaving;
  state.writeEpoch += 1;
  document.body.ariaBusy = isSaving ? "true" : null;
  if (!isSaving) flushTypeAhead();
}

function showError(error) {
  if (error.name !== "AbortError") $("#error").textContent = error.message;
}

/** Replaces the view. Focus and scroll position are reset, so nothing carries over from the last one. */
function showView(element, view = {}) {
  state.viewController.abort();
  state.viewController = new AbortController();
  state.view = view;
  setChildren($("main"), element).focus({ preventScroll: true });
  element.querySelector("[data-autofocus]")?.focus({ preventScroll: true });
  scrollTo(0, 0);
}

/** Undoes or redoes the annotator's latest change; `direction` is "undo" or "redo". */
function stepHistory(direction) {
  const change = state.status?.[direction];
  if (change) postChange(`history/${direction}`, { change_id: change.id }, state.view.onHistoryChange ?? openCurrentView);
}

function createNotice({ id, time, text }) {
  const dismiss = () => {
    sessionStorage.setItem("alenv-dismissed", JSON.stringify([...state.dismissedNotices.add(time + id)]));
    renderStatus(state.status);
  };
  return html("div.notice", {}, html("p", {}, text),
    createButton("", () => postChange("revert", { change_id: id }, openCurrentView), {}, "Reverse"),
    createButton("", dismiss, {}, "Dismiss"));
}

function renderStatus(status) {
  state.status = status;
  document.title = `${status.graph} · alenv`;
  $("#graph").textContent = status.graph;
  $("#count").textContent = status.count_text;
  $("#disputed").textContent = status.disputed_count || "";
  $("nav [href='#classes']").textContent = getLabelType().hasEditableClasses ? "Classes" : "Guidelines";
  for (const direction of ["undo", "redo"]) {
    $(`#${direction}`).disabled = !status[direction];
    $(`#${direction}`).title = status[direction]?.description ?? "";
  }
  const notices = status.notices.filter((notice) => !state.dismissedNotices.has(notice.time + notice.id));
  const [container, key] = [$("#notices"), JSON.stringify(notices)];
  if (container.dataset.key !== key) setChildren(container, notices.map(createNotice)).dataset.key = key;
}
