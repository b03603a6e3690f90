"""An immutable view of all annotations, and the training labels that they give."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import lru_cache
from hashlib import blake2b
from typing import NamedTuple

from alenv.io.label_files import Annotation, resolve_annotations


class TrainingLabel(NamedTuple):
    """A label to teach.

    `annotator` is None if the label is taken as correct. Labels that share a non-empty `bulk_id`
    come from one decision.
    """

    node: str
    label: str
    annotator: str | None
    bulk_id: str = ""


@dataclass(frozen=True, eq=False)
class LabelSnapshot:
    """All annotations at one moment. Any thread may read it.

    People's labels are taken as correct unless they disagree, and a label that settles overrules
    the others. Model-labelled answers and the sides of a disagreement are weighed.

    Attributes:
        annotations: Every annotation, in the order of the sources and their rows.
        by_node: The annotations of each node.
        resolved: For each node whose label is taken as correct, the annotation that gives it.
        disputed: For each node on which people disagree, their annotations.
        labelled: The nodes in `resolved` or `disputed`.
        skipped: The unlabelled nodes that were skipped, as an ordered set.
        classes: The declared classes, then the others in order of first use.
        renames: The time, old name and new name of each class rename, oldest first.
    """

    annotations: tuple[Annotation, ...] = ()
    by_node: Mapping[str, list[Annotation]] = field(default_factory=dict)
    resolved: Mapping[str, Annotation] = field(default_factory=dict)
    disputed: Mapping[str, list[Annotation]] = field(default_factory=dict)
    labelled: frozenset[str] = frozenset()
    skipped: Mapping[str, None] = field(default_factory=dict)
    classes: Sequence[str] = ()
    renames: Sequence[tuple[str, str, str]] = ()

    @classmethod
    def create(cls, annotations: Iterable[Annotation]) -> LabelSnapshot:
        """Return the snapshot of these annotations, without skips and classes."""
        annotations = tuple(annotations)
        by_node: dict[str, list[Annotation]] = {}
        for annotation in annotations:
            by_node.setdefault(annotation.node, []).append(annotation)
        return cls().update(annotations, by_node)

    def update(
        self, annotations: tuple[Annotation, ...], changed_nodes: Mapping[str, list[Annotation]]
    ) -> LabelSnapshot:
        """Return a snapshot of other annotations. Only the changed nodes are resolved again.

        Args:
            annotations: All annotations of the result.
            changed_nodes: For each node whose annotations differ, all that it has now, in order.
        """
        by_node, resolved, disputed = dict(self.by_node), dict(self.resolved), dict(self.disputed)
        for node, node_annotations in changed_nodes.items():
            by_node[node] = node_annotations
            if not node_annotations:
                del by_node[node]
            human_annotations = [a for a in node_annotations if not a.is_model_labelled]
            resolved.pop(node, None)
            if not human_annotations:
                disputed.pop(node, None)
            elif final_annotation := resolve_annotations(human_annotations):
                resolved[node] = final_annotation
                disputed.pop(node, None)
            else:
                disputed[node] = human_annotations
        return replace(
            self,
            annotations=annotations,
            by_node=by_node,
            resolved=resolved,
            disputed=disputed,
            labelled=frozenset(resolved).union(disputed) if disputed else frozenset(resolved),
        )

    def is_open(self, node: str) -> bool:
        """Return whether the node is neither labelled by a person nor skipped."""
        return node not in self.labelled and node not in self.skipped

    def list_training_labels(self, writable_origin: str | None = None) -> list[TrainingLabel]:
        """Return the labels to teach, in an order that does not depend on how files are sorted.

        Args:
            writable_origin: The file that takes new answers. Its labels come last and in file
                order, because a model takes one more label faster than it refits.
        """
        fixed_labels: list[TrainingLabel] = []
        appended_labels: list[TrainingLabel] = []
        for annotation in self.annotations:
            labels = appended_labels if annotation.origin == writable_origin else fixed_labels
            labels.extend(self._convert_annotation(annotation))
        fixed_labels.sort(
            key=lambda label: (_hash_node(label.node), label.annotator or "", label.label)
        )
        return fixed_labels + appended_labels

    def _convert_annotation(self, annotation: Annotation) -> Iterator[TrainingLabel]:
        node, label, source_name = annotation.node, annotation.label, annotation.source_name
        if self.resolved.get(node) is annotation:
            yield TrainingLabel(node, label, None, annotation.bulk_id)
        node_annotations = self.by_node[node]
        # Every node that several people answered shows whom to believe where they disagree.
        is_compared = (
            self.disputed
            and not annotation.settles
            and sum(not other.is_model_labelled for other in node_annotations) > 1
        )
        if is_compared or annotation.is_model_labelled:
            first = {a.label: a for a in reversed(node_annotations) if a.source_name == source_name}
            if first[label] is annotation:
                # A source that contradicts itself counts as several.
                rank = sorted(first).index(label)
                yield TrainingLabel(
                    node, label, f"{source_name} ({rank + 1})" if rank else source_name
                )


def format_annotations(annotations: Iterable[Annotation]) -> str:
    """Return the labels of one node, each with its annotator or else its location."""
    return ", ".join(f"{a.label!r} ({a.annotator or a.location})" for a in annotations)


@lru_cache(maxsize=2**16)
def _hash_node(node: str) -> bytes:
    """Return a sort key that is independent of the class, which ids often follow."""
    return blake2b(node.encode(errors="replace"), digest_size=8).digest()
