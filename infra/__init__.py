"""The reach command, local servers and processes, and the demo."""
