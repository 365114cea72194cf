"""Kinds of tool, one per file or folder."""
