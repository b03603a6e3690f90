"""Label counts and annotator agreement, which need no model."""

from collections import Counter
from itertools import permutations

from alenv.labelling.formats import ClassFormat
from alenv.labelling.server.cards import Json
from alenv.labelling.snapshot import LabelSnapshot


def count_labels(labels: LabelSnapshot, label_format: ClassFormat) -> list[tuple[str, int]]:
    """Return the number of resolved labels in each class, or in each range of numbers."""
    label_counts = Counter(annotation.label for annotation in labels.resolved.values())
    return label_format.build_histogram(label_counts, labels.classes)


def summarize_annotators(labels: LabelSnapshot) -> Json:
    """Return each annotator's answer count and agreement with the others, and the overall one.

    Only independent answers are compared: neither a model's nor one that settles a node.
    """
    compared_counts: Counter[str] = Counter()
    agreeing_counts: Counter[str] = Counter()
    node_count = unanimous_count = 0
    for annotations in (group for group in labels.by_node.values() if len(group) > 1):
        independent = (a for a in annotations if not (a.settles or a.is_model_labelled))
        answers = {annotation.source_name: annotation.label for annotation in independent}
        for annotator, other in permutations(answers, 2):
            compared_counts[annotator] += 1
            agreeing_counts[annotator] += answers[annotator] == answers[other]
        node_count += len(answers) > 1
        unanimous_count += len(answers) > 1 and len(set(answers.values())) == 1
    rows = []
    for name, count in Counter(a.source_name for a in labels.annotations).most_common():
        compared_count = compared_counts[name]
        text = compared_count and f"{agreeing_counts[name]:,} of {compared_count:,}"
        rows.append((name, count, text or None))
    agreement = "No node has answers from two annotators, so their agreement is unknown."
    if node_count:
        agreement = (
            f"Annotators agree on {unanimous_count:,} of the {node_count:,} nodes that several "
            f"answered ({unanimous_count / node_count:.0%})."
        )
    return {"annotators": rows, "agreement": agreement}
