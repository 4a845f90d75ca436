"""The byte relay. It runs in a process of its own, forwards first, and never parses a reply."""
