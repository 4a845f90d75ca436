"""The way from generations to grades: is each reply as good as the one that it is held against, and as fast?

Read it in this order. The first five steps are all that a bit-exact engine meets.

1. `question.py`: the three things that a reply can be held against, and the grades that it can get.
2. `pairing.py`, `baseline.py` and `earlier.py`: which two replies are set side by side, for each question.
   `resends.py` finds the requests that are only timed.
3. `comparison.py`: what two such replies show. `agreement.py` compares their outputs, `gaps.py` their numbers, and
   `divergence.py` finds where they part.
4. `grading.py`: whether a difference is excused, by noise or by the policy's tolerance.
5. `inheritance.py`: what a baseline's own faults change about those grades.
6. `noise_test.py`: whether the engine's own arithmetic explains a difference. Read `noise_limits.py` beside it. It
   rests on `distances.py`, `noise.py` and `ranks.py`, and returns a `judgement.py`. `noise_evidence.py` and
   `read_back.py` say whether the run would have caught a fault.
7. `speed.py`: whether one side is slower. It rests on `work.py` for equal work, and on `ratio.py` and `student.py`
   for the interval.

`checks/` then turns the grades into findings, and `checks/coverage.py` asks whether there are enough of them.
Figures that no grade rests on, and what is measured over a whole run, are in `facts/`.

These invariants hold throughout:

- Two replies are compared only if they answer one request, on the same weights, and that request is greedy or seeded.
- A reply is never compared with itself, and has at most one comparison for each question.
- Every difference starts as `DIVERGED`. Only `grading.py` and `inheritance.py` give it another grade.
- A reply that the noise test finds to be beyond the noise is never exact, even if its tokens are equal.
- An excuse needs evidence: controls, a tolerance in the policy, or the very same reply from another server.
"""
