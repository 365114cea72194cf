"""Seals, archives and searches the trace stream."""
