"""Published active learning methods, each implemented from its paper."""
