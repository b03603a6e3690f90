import pytest

from alenv.labelling.formats import ClassFormat, NumberFormat, SetFormat
from alenv.labelling.llm.replies import ReplyParser

CLASS_REPLIES = {
    "**Answer:** c++": "C++",
    '"c".': "C",
    "<think>C?</think>\nU.S.": "U.S.",
    "[THINK]C?[/THINK]C++": "C++",
    'This item is in the class of "C".': "C",
    "The answer is: c++": "C++",
    '{"label": "C"}': "C",
    '```json\n{"reason": "no classes", "class": "C"}\n```': "C",
    r"So $\boxed{\text{C++}}$": "C++",
    "It has templates.\n\nFinal answer: C++": "C++",
    "It has templates.\n\nC++": "C++",
    "C or C++": "",
    "C#": "",
    "1": "",
    "This item is not in the class C.": "",
    "It belongs to C or C++.": "",
    "Answer: C\nAnswer: C++": "",
    "It is none of these:\n\nC": "",
    "C\n\nC++": "",
    '{"label": ["C", "C++"]}': "",
    '{"label": null}': "",
    '{"not": "C"}': "",
    "[" * 10_000: "",
}
SET_REPLIES = {
    "c++, c": "C|C++",
    "- C\n- U.S.": "C|U.S.",
    "[]": "[]",
    '{"label": ["U.S.", "C"]}': "C|U.S.",
    '{"label": []}': "[]",
    "C|D": "",
    "": "",
}
NUMBER_REPLIES = {
    "-1.50.": "-1.5",
    "Answer: 3": "3",
    '{"label": 2.5}': "2.5",
    "2 or 3": "",
    "nan": "",
}


@pytest.mark.parametrize(
    ("format_class", "expected"),
    [(ClassFormat, CLASS_REPLIES), (SetFormat, SET_REPLIES), (NumberFormat, NUMBER_REPLIES)],
)
def test_only_unambiguous_replies_are_labels(format_class, expected):
    parser = ReplyParser(format_class(), ["C", "C++", "U.S."])
    assert {reply: parser.parse_reply(reply) for reply in expected} == expected
