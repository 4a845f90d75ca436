"""What a run shows apart from the grades of its replies: its timings, its silences, and the conditions it reached."""
