"""The pages and the JSON API, served by a worker and on files, and the one-file report."""
