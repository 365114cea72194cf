"""`reach demo`: a shop runs low on an article, and agents restock it."""
