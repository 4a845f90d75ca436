"""What a run shows apart from its verdict: the conditions it reached, where reuse stopped, and counter totals."""
