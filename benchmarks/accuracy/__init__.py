"""Accuracy per label of the default agent and classifier."""
