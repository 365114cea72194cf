"""The outside world: tools and channels."""
