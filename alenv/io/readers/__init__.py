"""Stage 1: read files and frames into tables, with the types and keys that they declare."""
