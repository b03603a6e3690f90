// The views that label one node: the next question, a correction, and the review.

const MAX_CLASSES_ABOVE_PREDICTION = 7; // More would push the prediction off a laptop's screen.

/** Creates the panel around a picker. `action` is the secondary button's [text, key hint, function]. */
function createAnswerPanel(heading, picker, [text, keyHint, action], ...extras) {
  const button = createButton("", action, { disabled: !action }, text, createKeyHint(keyHint));
  return html("section.panel.answer", {}, html("h2", {}, heading), extras, picker.elements, button);
}

/** Creates one checkbox per group of nodes that the answer can also apply to. At most one is checked. */
function createGroupChoice(groups) {
  const checkboxes = groups.map(() => html("input", {
    type: "checkbox",
    onchange: ({ target }) => checkboxes.forEach((checkbox) => (checkbox.checked &&= checkbox === target)),
  }));
  const elements = groups.map(({ heading, name, size }, index) =>
    html("label.check", {}, checkboxes[index], html("span", {}, `Also label ${formatCount(size)} more of ${heading} `, html("b", {}, html("bdi", {}, name)))));
  return { elements, getGroupIndex: () => groups[checkboxes.findIndex((checkbox) => checkbox.checked)]?.index };
}

function showQuestion({ question, empty_reason: emptyReason }) {
  if (!question) {
    const refresh = async () => {
      const content = await fetchJson("question");
      if (!state.isSaving && (content.question || content.empty_reason[0] !== emptyReason[0])) showQuestion(content);
    };
    return showView(createMessagePanel(...emptyReason), { refresh, onHistoryChange: showQuestion });
  }
  const { node } = question;
  const { stage, classes } = state.status;
  const groupChoice = createGroupChoice(question.groups);
  const submit = (label, mayCreate) =>
    postChange("answer", { node, label, may_create: mayCreate, group_index: groupChoice.getGroupIndex() }, showQuestion);
  const skip = () => postChange("skip", { node }, showQuestion);
  const picker = createPicker(submit, { probabilities: question.prediction?.probabilities });
  const answerPanel = createAnswerPanel(getLabelType().getQuestionText(question), picker,
    [getLabelType().skipText, "→", skip], groupChoice.elements);
  if (stage) answerPanel.append(createNote(stage.text));
  const { panel, load } = createPredictionPanel(question, picker);
  const isBelow = classes.length > MAX_CLASSES_ABOVE_PREDICTION;
  showCard(question, { side: [answerPanel, !isBelow && panel], context: isBelow && panel }, { picker, skip, onHistoryChange: showQuestion });
  load();
}

const openLabelView = async () => showQuestion(await fetchJson("question"));

/** Opens any node from the table. The answer replaces the node's label. */
async function openCorrection(node) {
  const { card } = await fetchJson("node", { node });
  const submit = (label, mayCreate) => postChange("answer", { node, label, may_create: mayCreate, corrects: true }, openNodesView);
  const cancel = () => openNodesView().catch(showError);
  const picker = createPicker(submit, { preferred: card.answers.flatMap(([, label]) => label), initial: card.label ?? [] });
  const { panel, load } = createPredictionPanel(card, picker);
  showCard(card, {
    subject: card.answers.length > 0 && createPanel("Answers so far", createAnswerList(card.answers)),
    side: createAnswerPanel(card.answers.length ? "Correct the label" : "Your answer", picker, ["Back to the table", "Esc", cancel]),
    context: panel,
  }, { picker, cancel, onHistoryChange: () => openCorrection(node) });
  load();
}

function createReviewPanel({ card, prediction, error_probability: probability, position, case_count: caseCount }) {
  const reason = probability === null ? "The labels disagree" : probability < 0.5 ? "Worth a second look" : "Probably wrong";
  return createPanel(`Review ${position + 1} of ${caseCount}`,
    html("p.prediction", {}, reason, probability !== null && html("span.note", {}, `${formatPercent(probability)} likely wrong`)),
    createAnswerList([...card.answers, ...(prediction ? [["Prediction", prediction]] : [])]));
}

/** Opens the case of `node` if it is in the review, and otherwise the first. An answer settles the node. */
async function openReviewView(node = "") {
  const content = await fetchComputed("review", { node });
  const onHistoryChange = (response) => openReviewView(response.node ?? "");
  if (!content.card) {
    const text = content.is_current ? "No labels disagree, and none looks wrong." : "The latest answers are still being checked.";
    const { version } = state.status;
    const refresh = () => (!content.is_current || version !== state.status.version) && openReviewView();
    return showView(createMessagePanel("Nothing to review", text), { onHistoryChange, refresh });
  }
  const { card, next_node: nextNode } = content;
  const submit = (label, mayCreate) =>
    postChange("answer", { node: card.node, label, may_create: mayCreate, settles: true }, () => openReviewView(nextNode));
  const skip = content.case_count > 1 && (() => {
    if (state.isSaving) return;
    setSaving(true);
    openReviewView(nextNode).catch(showError).finally(() => setSaving(false));
  });
  const labels = card.answers.map(([, label]) => label);
  const picker = createPicker(submit, { preferred: [...labels.flat(), ...(content.prediction ?? [])], initial: card.label ?? labels[0] });
  const side = createAnswerPanel("The right label", picker, ["Later", "→", skip]);
  showCard(card, { subject: createReviewPanel(content), side }, { picker, skip, onHistoryChange });
}
