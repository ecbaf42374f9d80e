"""Formats of the industry, which need no mapping."""
