"""The whole service on one machine, with simulated accounts."""
