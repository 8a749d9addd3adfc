"""The follower arm's reference filter, and what it does to a policy's actions."""
