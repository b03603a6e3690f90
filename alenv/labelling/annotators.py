"""The names of annotators."""

from alenv.io.label_files import MODEL_PREFIX
from alenv.labelling.class_registry import has_control_characters
from alenv.utils.errors import InputError

MAX_ANNOTATOR_LENGTH = 60


def validate_annotator(name: str, max_length: int = MAX_ANNOTATOR_LENGTH) -> str:
    """Return an annotator's name as the label file will store it.

    Raises:
        InputError: If it is empty, too long, not printable, or marks a language model.
    """
    name = " ".join(name.split())
    if not 0 < len(name) <= max_length or has_control_characters(name):
        raise InputError(f"A name must have 1 to {max_length} printable characters.")
    if name.startswith(MODEL_PREFIX):
        raise InputError(
            f"Names that begin with {MODEL_PREFIX!r} are reserved for language models."
        )
    return name
