"""Programs as tools, in a bubblewrap sandbox."""
