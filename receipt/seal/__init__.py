"""Turns a journal into a signed bundle."""
