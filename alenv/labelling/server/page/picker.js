// The controls that take a label. A picker has `elements` and the members that keyboard.js calls.
// It calls `submit(label, mayCreate)`; `mayCreate` is true only if the user chose to create a class.

const DIGIT_KEYS = [..."1234567890"];
const MAX_CLASS_LENGTH = 200;
const MIN_SHOWN_PROBABILITY = 0.005; // A smaller one would read 0%.

const isInteger = (name) => /^\d+$/.test(name);

function createNumberPicker(submit) {
  const field = html("input", { "aria-label": "Number", placeholder: "A number, then Enter", autocomplete: "off", "data-autofocus": true });
  const save = () => field.value.trim() && submit([field.value], false);
  const clearText = () => (field.value = "");
  const elements = html("div.entry", {}, field, createButton(".primary", save, {}, "Save"));
  return { elements, field, isReadyWhenEmpty: true, commitText: save, confirm: save, clearText };
}

function createBinaryPicker(submit) {
  const classByKey = new Map([["y", "True"], ["n", "False"]]);
  const selectByKey = (key) => submit([classByKey.get(key.toLowerCase())], false);
  const buttons = [...classByKey].map(([key, name]) =>
    createButton(".large", () => selectByKey(key), { "aria-keyshortcuts": key }, createDot(name), formatClass(name), createKeyHint(key)));
  return { elements: html("div.actions", {}, buttons), hasShortcut: (key) => classByKey.has(key.toLowerCase()), selectByKey };
}

/** Returns the classes in display order. With more classes than keys, the `preferred` ones come first. */
function orderClasses(preferred) {
  const classes = [...state.status.classes];
  if (classes.every(isInteger)) classes.sort((a, b) => a - b);
  if (classes.length <= DIGIT_KEYS.length) return classes;
  return [...new Set([...preferred.filter((name) => classes.includes(name)), ...classes])];
}

/** Maps classes to digit keys. A digit that starts the name of a class is text, unless it is that whole name. */
function assignShortcuts(classes) {
  if (classes.some((name) => isInteger(name) && name.length > 1)) return new Map();
  const findByPrefix = (digit) => classes.filter((name) => name.startsWith(digit));
  const freeKeys = DIGIT_KEYS.filter((digit) => !findByPrefix(digit).length);
  const getKey = (name) => (isInteger(name) ? findByPrefix(name).length === 1 && name : freeKeys.shift());
  return new Map(classes.map((name) => [name, getKey(name)]).filter(([, key]) => key));
}

function searchClasses(classes, text) {
  const query = normalizeText(text);
  const getRank = (name) => (normalizeText(name).startsWith(query) ? 0 : 1);
  return classes.filter((name) => normalizeText(name).includes(query)).sort((a, b) => getRank(a) - getRank(b));
}

function createClassPicker(submit, { probabilities = [], preferred = [], initial = [], isMultiLabel = false }) {
  let probabilityByClass = new Map(probabilities);
  const descriptions = new Map(state.status.descriptions);
  const existing = orderClasses([...preferred, ...probabilityByClass.keys()]);
  const shortcuts = assignShortcuts(existing);
  const classes = [...existing];
  const selected = new Set(isMultiLabel ? initial : []);
  const list = html("div.classes", { id: "classes", role: "group", "aria-label": "Classes" });
  const hint = html("p.note", { role: "status" });
  const saveButton = createButton(".primary.save", () => save([...selected, ...parseText()]), {});
  const field = html("input", {
    "aria-label": "Search the classes or type a new one", "aria-controls": "classes", autocomplete: "off",
    placeholder: classes.length ? "Type to search or add a class" : "Type the first class",
    maxlength: MAX_CLASS_LENGTH, oninput: updateOptions,
  });
  let options = []; // Each option is an array of class names; only typed text such as a|b gives several.
  let highlightIndex = -1;

  const isNew = (name) => !classes.includes(name);
  const findClass = (text) =>
    classes.includes(text) ? text : classes.find((name) => name.toLowerCase() === text.toLowerCase());
  const formatProbability = (name) =>
    probabilityByClass.get(name) >= MIN_SHOWN_PROBABILITY ? formatPercent(probabilityByClass.get(name)) : "";
  const save = (names) => submit([...new Set(names)], names.some((name) => !existing.includes(name)));

  /** Returns the class names that the field spells out in full, whether they exist or not. */
  function parseText() {
    const text = field.value.trim();
    const parts = isMultiLabel && !findClass(text) ? text.split("|").map((part) => part.trim()) : [text];
    return parts.filter(Boolean).map((part) => findClass(part) ?? part);
  }

  function select(names) {
    if (!isMultiLabel) return save(names);
    const [isTyped, hadFocus] = [Boolean(field.value.trim()), list.contains(document.activeElement)];
    for (const name of names) {
      if (isNew(name)) classes.push(name);
      if (isTyped || !selected.delete(name)) selected.add(name);
    }
    clearText();
    (hadFocus ? list.children[classes.indexOf(names[0])] : $("main")).focus({ preventScroll: true });
  }

  /** Only an exact match starts highlighted, so Enter never guesses between a completion and a new class. */
  function updateOptions() {
    const typed = parseText();
    const isExact = typed.length > 0 && !typed.some(isNew);
    const matches = searchClasses(classes, field.value).filter((name) => !(isExact && typed.includes(name))).map((name) => [name]);
    options = isExact ? [typed, ...matches] : typed.length ? [...matches, typed] : matches;
    highlightIndex = isExact ? 0 : -1;
    render();
  }

  function createOption(names, index) {
    const [name, isHighlighted, isCreating] = [names.join(", "), index === highlightIndex, names.some(isNew)];
    const key = isHighlighted ? "↵" : !field.value && shortcuts.get(name);
    const attributes = {
      "aria-label": isCreating ? `Create class ${name}` : name, "aria-keyshortcuts": !isHighlighted && key,
      role: isMultiLabel && "checkbox", "aria-checked": isMultiLabel && String(selected.has(name)),
    };
    return createButton(`.option${isHighlighted ? ".highlighted" : ""}${isCreating ? ".create" : ""}`, () => select(names), attributes,
      key ? createKeyHint(key) : html("span.no-key"),
      isCreating ? html("span.note", {}, "Create class") : createDot(name),
      html("span.text", {}, html("bdi", {}, name), descriptions.get(name) && html("small", { dir: "auto" }, descriptions.get(name))),
      html("span.figure", {}, formatProbability(name)));
  }

  /** Updates the figures in place. The order stays, so that no key or button changes its class. */
  function setProbabilities(entries) {
    probabilityByClass = new Map(entries);
    options.forEach(([name], index) => (list.children[index].lastChild.textContent = formatProbability(name)));
  }

  function render() {
    setChildren(list, options.map(createOption));
    list.querySelector(".highlighted")?.scrollIntoView({ block: "nearest" });
    const needsChoice = parseText().some(isNew);
    hint.textContent = !needsChoice ? "" : highlightIndex < 0
      ? "No class has exactly this name. Choose a row: ↑ ↓ or Enter." : "Enter confirms the highlighted row.";
    const names = [...new Set([...selected, ...parseText()])].map((name) => (existing.includes(name) ? name : `${name} (new)`));
    setChildren(saveButton, names.length ? `Save ${names.join(" · ")}` : "Save with no class", names.length > 0 && !field.value && createKeyHint("↵"));
  }

  function moveHighlight(step) {
    highlightIndex = highlightIndex < 0 && step < 0 ? options.length - 1 : Math.max(0, Math.min(highlightIndex + step, options.length - 1));
    render();
  }

  function clearText() {
    field.value = "";
    updateOptions();
  }

  function commitText() {
    if (options[highlightIndex]) select(options[highlightIndex]);
    else if (parseText().length) moveHighlight(1);
    else if (selected.size) save([...selected]);
  }

  updateOptions();
  const findByKey = (key) => [...shortcuts].find(([, shortcut]) => shortcut === key)?.[0];
  const entry = html("div.entry", {}, field, html("kbd.when-blurred", {}, "/"), html("kbd.when-focused", {}, "Esc"));
  return {
    elements: [entry, list, hint, isMultiLabel && saveButton],
    field, commitText, clearText, moveHighlight, setProbabilities, confirm: commitText,
    hasShortcut: (key) => !field.value && findByKey(key) !== undefined,
    selectByKey: (key) => select([findByKey(key)]),
  };
}
