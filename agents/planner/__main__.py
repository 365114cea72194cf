"""`python -m reachbus.agents.planner`, with REACH_CREDS and REACH_PLANNER set."""

import os
import sys


def main() -> None:
    try:
        from pydantic import ValidationError

        from reachbus.agents.planner.agent import planner_agent
        from reachbus.config.planner import VARIABLE, Planner

        try:
            settings = Planner.model_validate_json(os.environ.pop(VARIABLE, ""))
        except ValidationError as error:
            sys.exit(f"{VARIABLE} must hold the agent's `planner:` section as JSON. {error}")
        agent = planner_agent(settings)
    except ImportError as error:
        sys.exit(f"A planner needs the `llm` extra ({error}). Install reachbus[llm].")
    agent.run()


main()
