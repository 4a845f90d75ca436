"""What a reviewer reads: the terminal, Markdown and HTML."""
