"""Admits what principals ask for, carries it out and routes their messages."""
