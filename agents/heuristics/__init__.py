"""Selection rules that need no training."""
