"""Readers of the short things around the outputs: variables, listings, files shown with cat, versions."""
