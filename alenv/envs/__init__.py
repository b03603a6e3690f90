"""The Gymnasium environments: the core with a split, an oracle, a budget and a reward."""
