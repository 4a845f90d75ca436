"""How a report is drawn: in a terminal, as Markdown, as HTML or as JSON. Each escapes text in its own way."""
