"""Published graph networks. Each is imported on first use, and all but `sgc` need PyTorch."""
