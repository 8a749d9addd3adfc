"""Clocks, resampling, and how an action relates to the state."""
