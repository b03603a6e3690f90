// All that depends on the label type. The server's status names one of these.

const PAIR_QUESTIONS = { match: "Are these the same?", link: "Should these be linked?" };

const CLASS_TYPE = {
  createPicker: createClassPicker,
  hasClasses: true, // Labels can be filtered by class, and predictions have probabilities.
  hasEditableClasses: true,
  skipText: "Skip",
  valueHeading: "Class",
  mapLegend: "Colours are predictions",
  defaultColour: "var(--faint)",
  getQuestionText: () => "Your answer",
  formatCertainty: (confidence) => confidence,
  sortLabelCounts: (counts) => counts.toSorted((a, b) => b[1] - a[1]),
  createColourScale: () => getClassColour,
  isDisputedPart: () => false,
};

const LABEL_TYPES = {
  classes: CLASS_TYPE,
  sets: {
    ...CLASS_TYPE,
    createPicker: (submit, options) => createClassPicker(submit, { ...options, isMultiLabel: true }),
    isDisputedPart: (name, labels) => labels.some((label) => !label.includes(name)),
  },
  binary: {
    ...CLASS_TYPE,
    createPicker: createBinaryPicker,
    hasEditableClasses: false,
    skipText: "Unsure",
    getQuestionText: (card) => PAIR_QUESTIONS[card.pair?.kind] ?? "Your answer",
  },
  numbers: {
    ...CLASS_TYPE,
    createPicker: createNumberPicker,
    hasClasses: false,
    hasEditableClasses: false,
    valueHeading: "Value",
    mapLegend: "Darker is a larger prediction",
    defaultColour: "var(--accent)",
    formatCertainty: (interval) => `90% interval: ${interval}`,
    sortLabelCounts: (counts) => counts,
    createColourScale(labels) {
      const values = labels.map(Number).sort((a, b) => a - b);
      return (label) => `hsl(212 60% ${85 - (60 * values.indexOf(Number(label))) / values.length}%)`;
    },
  },
};

const getLabelType = () => LABEL_TYPES[state.status.label_type];
const createPicker = (submit, options = {}) => getLabelType().createPicker(submit, options);
