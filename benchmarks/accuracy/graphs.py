"""The real graphs that accuracy is measured on. Files are read from under ALENV_DATA."""

import os
from functools import cache
from pathlib import Path
from typing import Any

from alenv import Graph, load_graph

NAMED = ("acm", "dblp", "aminer", "cora", "citeseer", "pubmed")
FILES: dict[str, tuple[str, dict[str, Any]]] = {
    "photo": ("files/amazon_photo.npz", {}),
    "actor": ("files/actor.npz", {}),
    "airports": ("files/airports", {}),
    "computers": ("sources/amazon_computers.npz", {}),
    "squirrel": ("sources/squirrel.npz", {}),
    "tolokers": ("sources/tolokers.npz", {}),
    "cora_70": ("wild/cora_70.npz", {}),
    "arxiv_titles": ("wild/arxiv_titles", {}),
    "cora_authors": ("wild/cora_authors", {"target": "authors"}),
    "telegram": ("wild/telegram.npz", {}),
    "minesweeper": ("wild/minesweeper.npz", {}),
    "roman_empire": ("wild/roman_empire.npz", {}),
    "weibo": ("wild/weibo", {}),
    "facebook_anomaly": ("wild/facebook_anomaly.npz", {}),
    "reddit_bans": ("wild/reddit_bans.npz", {}),
    "chinook": ("wild/chinook.sqlite", {"target": "Track", "label_column": "GenreId"}),
}
HELD_OUT_FILES: dict[str, tuple[str, dict[str, Any]]] = {
    "physics": ("sources/coauthor_physics.npz", {}),
    "polblogs": ("files/polblogs.gml", {}),
    "twitch": ("files/twitch", {"label_column": "mature"}),
    "citeseer_text": ("wild/citeseer_text", {}),
    "arxiv_structure": ("files/arxiv_structure.npz", {}),
}
ALL_GRAPHS = (*NAMED, *FILES, *HELD_OUT_FILES)
DEFAULT_GRAPHS = (
    *NAMED,
    *("photo", "actor", "computers", "squirrel", "tolokers", "cora_70", "arxiv_titles"),
    *("minesweeper", "roman_empire", "facebook_anomaly", "reddit_bans", "chinook", "physics"),
    *("citeseer_text", "cora_authors", "twitch", "airports", "polblogs", "weibo"),
)


@cache
def load_real_graph(name: str) -> Graph:
    if name not in FILES | HELD_OUT_FILES:
        return load_graph(name)
    file, options = (FILES | HELD_OUT_FILES)[name]
    return load_graph(Path(os.environ["ALENV_DATA"]) / file, **options)
