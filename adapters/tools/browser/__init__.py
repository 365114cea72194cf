"""Web pages as tools. Playwright and Chromium run in worker processes, never in the gateway."""
