"""Graphs whose target nodes are pairs: matching records, missing links and edge labels."""

MATCH_CANDIDATE_COUNT = 10
"""Default number of nearest right records for each left record."""
LINK_CANDIDATE_COUNT = 8
"""Default number of candidate links for each node under each score."""
