pytest_plugins = ["reachbus.agents.testing", "support.fixtures"]
