// The annotator's name, routing between views, and polling.

const POLL_MILLISECONDS = 2000;
const VIEWS = new Map([
  ["#label", openLabelView], ["#nodes", openNodesView], ["#review", openReviewView],
  ["#classes", openClassesView], ["#progress", openProgressView],
]);

function showNameForm() {
  const field = html("input", { id: "name", autocomplete: "name", maxlength: 60, required: true, value: state.annotator, "data-autofocus": true });
  const saveName = async () => {
    await fetchJson("status", { name: field.value });
    state.annotator = field.value.trim();
    for (const storage of [sessionStorage, localStorage]) storage.setItem("alenv-name", state.annotator);
    $("#message").textContent = "";
    navigate();
  };
  const onsubmit = (event) => {
    event.preventDefault();
    saveName().catch(showError);
  };
  $("#history").hidden = true;
  showView(html("form.panel.message", { onsubmit },
    html("h1", {}, html("label", { for: "name" }, "Your name")),
    html("p", {}, "It is saved with each of your answers. Everyone gets different questions."),
    html("div.entry", {}, field, html("button.primary", {}, "Start"))));
  field.select();
}

async function openCurrentView() {
  const hash = VIEWS.has(location.hash) ? location.hash : "#label";
  for (const link of $("nav").children) link.ariaCurrent = link.hash === hash ? "page" : null;
  showView(createPendingNote());
  try {
    if (!state.status) await fetchJson("status");
    await VIEWS.get(hash)();
  } catch (error) {
    if (error.name === "AbortError") return;
    showError(error);
    state.view.refresh = openCurrentView; // The next successful poll tries again.
  }
}

function navigate() {
  $("#error").textContent = "";
  $("nav").hidden = $("#annotator").hidden = $("#history").hidden = !state.annotator;
  $("#annotator").textContent = state.annotator;
  return state.annotator ? openCurrentView() : showNameForm();
}

/** Keeps the status and the current view live, and reconnects after a restart of the server. */
async function pollStatus(previousError = OFFLINE_MESSAGE) {
  let currentError = OFFLINE_MESSAGE;
  try {
    if (state.annotator && !state.isSaving && !document.hidden) {
      await fetchJson("status");
      if ([previousError, OFFLINE_MESSAGE].includes($("#error").textContent)) $("#error").textContent = "";
      await state.view.refresh?.();
    } else currentError = previousError;
  } catch (error) {
    showError(error);
    currentError = error.name === "AbortError" ? previousError : error.message;
  }
  setTimeout(pollStatus, POLL_MILLISECONDS, currentError);
}

addEventListener("hashchange", navigate);
// A link to the current view fires no hashchange, but must still leave a correction or a form.
$("nav").addEventListener("click", ({ target }) => target.closest("a")?.hash === location.hash && navigate());
$("#annotator").addEventListener("click", showNameForm);
for (const direction of ["undo", "redo"]) $(`#${direction}`).addEventListener("click", ignoreDoubleClick(() => stepHistory(direction)));

// The table's toolbar sticks below the banners, whose height varies with the notices.
new ResizeObserver(([{ target }]) => document.body.style.setProperty("--banner-height", `${target.offsetHeight}px`)).observe($(".banners"));

// A tab keeps its name when another tab changes it.
state.annotator = sessionStorage.getItem("alenv-name") ?? localStorage.getItem("alenv-name") ?? "";
navigate();
setTimeout(pollStatus, POLL_MILLISECONDS);
