"""Results as people read them: text, HTML and SQL."""
