"""Carries out admitted actions, one step at a time."""
