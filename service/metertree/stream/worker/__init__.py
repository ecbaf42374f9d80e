"""The worker process: its wiring, Faust app, commands and HTTP endpoints."""
