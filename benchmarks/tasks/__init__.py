"""The figures of docs/results/tasks.md and docs/results/error-bound.md."""
