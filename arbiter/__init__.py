"""Proposals in, verdict out."""
