"""Principals, their keys and grants, and the broker accounts that keep them apart."""
