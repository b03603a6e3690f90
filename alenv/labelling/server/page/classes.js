// The view that renames, merges and describes classes, and edits the guidelines.

const MAX_DESCRIPTION_LENGTH = 500;
const MAX_GUIDELINES_LENGTH = 10_000;

/** Creates a form that passes its submission to `onSubmit`. Its button shows once a field has changed. */
function createEditForm(selector, fields, getButtonText, onSubmit) {
  const button = html("button.primary", { hidden: true });
  const oninput = () => {
    button.hidden = fields.every((field) => field.value === field.defaultValue);
    button.textContent = getButtonText();
  };
  // Saving updates this form alone, so unsaved text in the others stays.
  const markSaved = () => {
    for (const field of fields) field.defaultValue = field.value;
    oninput();
  };
  const onsubmit = (event) => {
    event.preventDefault();
    if (!button.hidden) onSubmit(markSaved);
  };
  return html(selector, { oninput, onsubmit }, fields, button);
}

function createClassRow(name, labelCount, description) {
  const nameField = html("input", { "aria-label": `Name of ${name}`, value: name, required: true, maxlength: MAX_CLASS_LENGTH, dir: "auto" });
  const descriptionField = html("input", {
    "aria-label": `Description of ${name}`, placeholder: "Description", value: description, maxlength: MAX_DESCRIPTION_LENGTH, dir: "auto",
  });
  const findMergeTarget = () =>
    state.status.classes.find((other) => other !== name && other.toLowerCase() === nameField.value.trim().toLowerCase());
  const getNewName = () => findMergeTarget() ?? nameField.value.trim();
  const rename = () => postChange("rename-class", { old_name: name, new_name: getNewName() }, openClassesView);
  const describe = (markSaved) => postChange("guidelines", { class_name: name, text: descriptionField.value }, markSaved);
  return html("li", {}, createDot(name),
    createEditForm("form.entry", [nameField], () => (findMergeTarget() ? "Merge" : "Rename"), rename),
    createEditForm("form.entry.description", [descriptionField], () => "Save", describe),
    html("span.figure", { title: "Labels" }, formatCount(labelCount)));
}

async function openClassesView() {
  const { label_counts: labelCounts } = await fetchJson("progress");
  const descriptions = new Map(state.status.descriptions);
  const guidelines = html("textarea", { "aria-label": "Guidelines", rows: 4, maxlength: MAX_GUIDELINES_LENGTH, dir: "auto" }, state.status.guidelines);
  const saveGuidelines = (markSaved) => postChange("guidelines", { text: guidelines.value }, markSaved);
  showView(html("div.side", {},
    createPanel("Guidelines", createNote("Everyone sees these beside each question."),
      createEditForm("form.stacked", [guidelines], () => "Save guidelines", saveGuidelines)),
    getLabelType().hasEditableClasses && createPanel("Classes",
      createNote(labelCounts.length ? "Edit a name to rename the class in every label. The name of another class merges the two." : "None yet."),
      html("ul.class-list", {}, labelCounts.map(([name, count]) => createClassRow(name, count, descriptions.get(name)))))));
}
