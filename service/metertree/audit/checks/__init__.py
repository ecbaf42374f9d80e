"""One check a file. Each is a function from an account's `History` to findings."""
