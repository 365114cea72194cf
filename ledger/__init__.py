"""All shared state. The only code that knows Redis."""
