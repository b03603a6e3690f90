"""One labelling round, and the plug-in points around it."""
