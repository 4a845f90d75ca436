"""`receipt compare`: sends two builds the same traffic, in turns, for the auditor to hold one against the other."""
