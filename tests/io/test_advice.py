"""The flags that an error message recommends make the command succeed."""

import re
import shlex

import pytest

from alenv import InputError, load_graph
from alenv.cli import main
from alenv.io.options import option_formatter

EDGES = {"edges.csv": "from,to\n0,1\n1,2\n"}
TYPES = "id,type\n" + "".join(f"{n},t{n}\n" for n in range(60))
USERS = {"users.csv": "id,age\n0,5\n1,7\n2,9\n"}
CASES = {
    "dangling id": (
        EDGES | {"nodes.csv": "id\n0\n1\n"},
        [],
        ["--unknown-ids keep", "--unknown-ids drop"],
    ),
    "dangling key": (
        {"users.csv": "id,team_id,label\n0,1,a\n1,5,b\n", "teams.csv": "id\n1\n"},
        [],
        ["--unknown-ids keep", "--unknown-ids drop"],
    ),
    "dangling attributes": (
        USERS | EDGES | {"profiles.csv": "user_id,size\n1,5\n8,6\n"},
        [],
        ["--unknown-ids drop"],
    ),
    "marker": (
        EDGES | {"nodes.csv": "id,class\n0,a\n1,N/A\n2,a\n"},
        [],
        ["--unlabelled N/A", "--unlabelled=''", "--label-column none"],
    ),
    "minus one": (
        EDGES | {"nodes.csv": "id,class\n0,a\n1,-1\n2,a\n"},
        [],
        ["--unlabelled=-1", "--unlabelled=''"],
    ),
    "indicator": (
        EDGES | {"nodes.csv": "id,a,b\n0,1,0\n1,tbd,tbd\n2,0,1\n"},
        ["--label-column", "a", "--label-column", "b"],
        ["--unlabelled tbd"],
    ),
    "weight": (
        {"edges.csv": "from,to,weight\n0,1,2\n1,2,3\n2,0,much\n"},
        [],
        ["--weight-column none"],
    ),
    "empty type": (EDGES | {"nodes.csv": "id,type\n0,a\n1,\n2,a\n"}, [], ["--type-column none"]),
    "many types": (EDGES | {"nodes.csv": TYPES}, [], ["--type-column none"]),
    "either type": (
        USERS | {"pairs.csv": "user_id,pal_id\n0,1\n0,2\n"},
        [],
        ["--link pal_id=users", "--link pal_id=pal"],
    ),
    "adjacency": ({"edges.csv": "a,b\nb,c,a\n"}, [], ["--layout adjacency"]),
    "triples": (
        {"edges.tsv": "a\tlikes\tb\nb\tlikes\tc\n"},
        [],
        ["--from-column 1 --relation-column 2 --to-column 3"],
    ),
    "encoding": ({"edges.csv": "from,to\né,b\n".encode("cp1252")}, [], ["--encoding cp1252"]),
    "utf-16": ({"edges.csv": "from,to\né,b\n".encode("utf-16")}, [], ["--encoding utf-16"]),
    # For these the message names the flag, and the user supplies the value.
    "id column": (
        EDGES | {"nodes.csv": "id,new_id\n0,0\n1,2\n2,1\n"},
        [],
        ["--id-column{ new_id}"],
    ),
    "endpoints": (
        {"edges.csv": "when,payer,payee\n1,a,b\n2,b,c\n"},
        [],
        ["--from-column{ payer --to-column payee}", "--link{ payer}"],
    ),
    "no links": (
        {"cats.csv": "id,chases\n1,7\n2,7\n", "mice.csv": "id,age\n7,1\n"},
        [],
        ["--link{ chases=mice}"],
    ),
    "shared id": (
        {"edges.csv": "from,to\n0,1\n", "nodes.csv": "id,type\n0,a\n0,b\n1,b\n"},
        [],
        ["--link{ from=a}"],
    ),
    "untyped nodes": (
        {"edges.csv": "from,to,from_type,to_type\n0,1,a,b\n", "nodes.csv": "id,sort\n0,a\n1,b\n"},
        [],
        ["--type-column{ sort}"],
    ),
}


def run_info(*flags):
    with pytest.raises(SystemExit) as exit_info:
        main(["info", ".", *flags])
    return exit_info.value.code


@pytest.mark.parametrize(("files", "flags", "remedies"), CASES.values(), ids=CASES)
def test_advice_resolves_error(write_files, capsys, files, flags, remedies):
    write_files(files)
    assert run_info(*flags) == 2
    message = capsys.readouterr().err
    for remedy in remedies:
        assert remedy.partition("{")[0] in message
        assert run_info(*flags, *shlex.split(re.sub("[{}]", "", remedy))) == 0, (
            capsys.readouterr().err
        )


def test_python_messages_name_keywords(load):
    with option_formatter.set(None), pytest.raises(InputError, match="unknown_ids='drop'"):
        load(EDGES | {"nodes.csv": "id\n0\n1\n"})
    assert load_graph(".", unknown_ids="drop").num_nodes == 2
