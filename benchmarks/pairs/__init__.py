"""The figures of docs/results/pairs.md."""
