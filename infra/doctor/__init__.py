"""The checklist before going live: one file for each part of an installation."""
