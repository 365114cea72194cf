"""Kinds of channel, one per file."""
