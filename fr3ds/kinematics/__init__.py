"""Forward kinematics, tool calibration and end-effector deltas."""
