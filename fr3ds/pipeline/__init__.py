"""From listed episodes to a finished dataset: plan, convert each episode, assemble."""
