"""Reading and writing LeRobot datasets, without lerobot."""
