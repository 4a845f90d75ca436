"""Every limit of the noise test. docs/noise.md gives the measurements from which they were chosen."""

TAIL = 0.005  # the chance on each side of an interval, which makes it a 99% interval
GROUP_LIMIT = 1.5  # Replies fail together when their mean is surely more than this many times the noise.
LEAST_IN_DOUBT = 3  # Fewer prompts than this stray over that limit too easily to cast doubt on a run.
REPLY_LIMIT = 5.0  # One reply fails at this many times the noise, or more where the controls vary widely.
POSITION_FACTOR = 2.0  # One position may move this many times as far as a whole reply.
GROSS_NATS = 1.0  # A reply that moved this far needs no more controls to be called wrong.

CEILING_NATS = 0.25  # Arithmetic doesn't move logprobs further than this on average.
WILD_NATS = 0.6  # A control that moved further is set aside.
MOST_WILD_SHARE = 0.1  # of the controls

LEAST_PROMPTS, LEAST_OPEN_POSITIONS = 8, 24  # among the hits, and again among the controls
LEAST_CANARIES = 4
POWER_QUANTILE = 1.645  # so that a fault of the size that a run "would have caught" fails 19 runs in 20
