"""What a report says, as plain text, tables and series. Nothing here knows how it will be drawn."""
