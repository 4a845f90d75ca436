"""The way from generations to grades: is each reply as good as the one that it is held against, and as fast?

Read it in this order:

1. `question.py`: the three things that a reply can be held against, and the grades that it can get.
2. `pairing.py`, `baseline.py` and `earlier.py`: which two replies are set side by side, for each question.
   `resends.py` finds the requests that are only timed.
3. `comparison.py`: what two such replies show. `agreement.py` compares their outputs, and `gaps.py` their numbers.
4. `grading.py`: the only place where a difference can be excused. It asks `noise_test.py` whether the engine's own
   arithmetic explains one, and `divergence.py` by what margins two replies parted.
   The noise test has `distances.py` measure each reply, `noise.py` set it against the controls, and
   `noise_evidence.py` ask whether there is enough for a pass. Its limits are all in `noise_limits.py`.
5. `inheritance.py`: what a baseline's own faults change about those grades.
6. `speed.py`: one side's time beside the other's, over the equal work of `work.py`, with the interval of `ratio.py`.
   `workloads.py` does that for two whole runs, and `drift.py` holds a server's times against its own earlier ones.

`checks/` then turns the grades into findings, and `checks/coverage.py` asks whether there are enough of them.

These invariants hold throughout:

- Two replies are compared only if they answer one request, on the same weights, and that request is greedy or seeded.
- A reply is never compared with itself, and has at most one comparison for each question.
- Every difference starts as `DIVERGED`. Only `grading.py` and `inheritance.py` give it another grade.
- A reply that the noise test finds to be beyond the noise is never exact, even if its tokens are equal.
- An excuse needs evidence: controls, a tolerance in the policy, or the very same reply from another server.
"""
