"""Reading and checking reach.yaml."""
