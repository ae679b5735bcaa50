"""Readers of whole outputs, one file a tool."""
