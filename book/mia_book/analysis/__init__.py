"""What the chapters compute when they run: simulations, checks and verdicts."""
