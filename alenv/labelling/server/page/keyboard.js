// All keyboard handling, as one state machine: the mode and the input select one action.
// The mode is derived from the focus and from `state.isSaving`, so it cannot disagree with the screen.

const SUPPRESS = true; // An action returns this to cancel the browser's default handling of the key.
let typeAhead = null; // Text typed during a save, or null. It goes into the next question's field.

const SHORTCUTS = {
  shortcut: (key) => runCommand(() => state.view.picker.selectByKey(key)),
  // The browser inserts the character into the field that now has the focus.
  text: () => state.view.picker?.field?.focus(),
  slash: () => runCommand(() => state.view.picker?.field?.focus()),
  skip: () => state.view.skip && runCommand(state.view.skip),
  escape: () => runCommand(state.view.cancel),
  undo: () => runCommand(() => stepHistory("undo")),
  redo: () => runCommand(() => stepHistory("redo")),
};

// An input that a mode does not list keeps the browser's default handling.
const TRANSITIONS = {
  // No control has the focus. Every question starts here.
  ready: { ...SHORTCUTS, enter: () => runCommand(state.view.picker?.confirm) },
  // A button or link was reached with Tab; Enter and Space activate it.
  control: SHORTCUTS,
  // The picker's field has the focus; every character is text.
  typing: {
    enter: () => (state.view.picker.commitText(), SUPPRESS),
    escape: () => runCommand(state.view.picker.clearText),
    up: () => (state.view.picker.moveHighlight?.(-1), SUPPRESS),
    down: () => (state.view.picker.moveHighlight?.(1), SUPPRESS),
  },
  // Any other field has the focus.
  form: {},
  // A change is in flight. Commands are dropped, since their node is not on screen yet. Text is
  // buffered, since the rest of a truncated word or number would be a different answer.
  saving: {
    text: bufferText,
    shortcut: (key) => (typeAhead === null ? SUPPRESS : bufferText(key)),
    space: (key) => (typeAhead === null ? SUPPRESS : bufferText(key)),
    slash: (key) => bufferText(typeAhead === null ? "" : key),
    backspace: () => ((typeAhead &&= typeAhead.slice(0, -1)), SUPPRESS),
    escape: () => ((typeAhead = null), SUPPRESS),
    enter: () => SUPPRESS,
  },
};

const NAMED_INPUTS = {
  Enter: "enter", Escape: "escape", Backspace: "backspace", ArrowUp: "up", ArrowDown: "down",
  ArrowRight: "skip", "/": "slash", " ": "space", Dead: "text", Process: "text",
};
const NON_REPEATING_INPUTS = new Set(["shortcut", "enter", "skip", "undo", "redo"]);

function getMode() {
  const [focused, { picker }] = [document.activeElement, state.view];
  const isInPicker = focused === picker?.field;
  if (!isInPicker && focused.matches("textarea, select, input:not([type=checkbox], [type=radio])")) return "form";
  if (state.isSaving) return "saving";
  if (isInPicker) return focused.value || !picker.isReadyWhenEmpty ? "typing" : "ready";
  return focused.matches("a, button, summary") ? "control" : "ready";
}

function classifyInput(event) {
  const key = event.key ?? ""; // Autofill sends events without a key.
  const isAltGraph = event.getModifierState?.("AltGraph");
  if ((event.ctrlKey || event.metaKey) && !isAltGraph) {
    // On a non-Latin layout, only the key's position identifies the letter.
    const letter = /^[ -~]$/.test(key) ? key : event.code?.match(/^Key(.)$/)?.[1];
    const input = { z: event.shiftKey ? "redo" : "undo", y: event.ctrlKey && "redo", v: "text" }[letter?.toLowerCase()];
    return input === "text" && state.isSaving ? null : input;
  }
  if (key === "ArrowRight" && (event.shiftKey || event.altKey)) return null;
  if (Object.hasOwn(NAMED_INPUTS, key)) return NAMED_INPUTS[key];
  if ([...key].length !== 1) return null;
  return !event.altKey && state.view.picker?.hasShortcut?.(key) ? "shortcut" : "text";
}

/** Runs a command with the focus released, so that a later Enter cannot activate an earlier control. */
function runCommand(command) {
  $("main").focus({ preventScroll: true });
  command?.();
  return SUPPRESS;
}

function bufferText(key) {
  typeAhead = (typeAhead ?? "") + ([...key].length === 1 ? key : "");
  return SUPPRESS;
}

function flushTypeAhead() {
  const field = state.view.picker?.field;
  if (field && typeAhead !== null) {
    field.focus();
    field.value += typeAhead;
    field.dispatchEvent(new Event("input"));
  }
  typeAhead = null;
}

addEventListener("keydown", (event) => {
  if (event.isComposing) return;
  const [mode, input] = [getMode(), classifyInput(event)];
  const action = TRANSITIONS[mode][input];
  // A key that is held down would answer one unseen node after another.
  const isRepeat = event.repeat && NON_REPEATING_INPUTS.has(input) && (action || mode === "control");
  if (isRepeat || action?.(event.key) === SUPPRESS) event.preventDefault();
});

// Only Tab leaves the focus on a control. After a pointer click, Enter must not activate it again.
addEventListener("click", (event) => {
  if (event.detail > 0 && document.activeElement.matches("a, button, summary")) $("main").focus({ preventScroll: true });
});
