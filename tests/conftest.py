pytest_plugins = ["reachbus.agents.testing"]
