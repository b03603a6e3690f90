"""Stage 2: infer a `Schema` from tables. No other stage applies heuristics."""
