"""Watches a live run and writes what it sees to a journal."""
