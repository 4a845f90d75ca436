"""Every limit of the noise test, with its reason. Sizes are changes in one token's logprob, in nats.

For scale: llama.cpp with SmolLM2-135M in Q8_0 moves the furthest of ten listed tokens by 0.22 at a usual position, and
by up to 1.0. Tiny models in 32-bit floats stay under 0.035. Real faults in their caches begin at 0.23.
"""

ROUNDING_NATS = 0.001  # Below this, two replies took the same arithmetic, apart from the order of a sum.
# A smaller move is no fault, whatever its ratio to the controls. It changes no token's probability by more than 5%,
# and is less than one step of a 16-bit (bf16) logit of 8 or more, so the engine's own number format could cause it.
FLOOR_NATS = 0.05

# Replies that fail together
TAIL = 0.005  # the chance on each side of an interval, which makes it a 99% interval
GROUP_LIMIT = 1.5  # They typically moved more than this many times as far as the controls,
GROUP_MARGIN = 1.2  # and surely more than this many. No control is exactly like a hit, and a long run would show that.
LATE_POSITIONS = 4  # so many at the end of each reply are also tested by themselves

# One reply that fails alone
REPLY_LIMIT = 3.0  # times what the controls reached, or at most positions times what 19 in 20 of theirs stayed under
RUN_OF_SPIKES = 1e-5  # The controls' own spikes must be this unlikely to put so many into one reply.
# Some arithmetic moves one position far and seldom, as when a router at a tie swaps experts. Controls rule that out
# only if they cover this many positions with no such spike. Until then, one position must pass both limits below.
CALM_POSITIONS = 500
LARGE_NATS, CALM_FOR_STARK = 1.0, 200  # A spike is seldom so large, or a whole reply, so fewer rule that out.
SPIKE_LIMIT, GROSS_NATS = 5.0, 2.0  # times what the controls reached; a move that needs no controls to be wrong

# Controls that are too large to be arithmetic
CEILING_NATS = 0.6  # for the usual control's mean
WILD_NATS, MOST_WILD_SHARE = 1.5, 0.1  # A control whose mean is larger is set aside, up to this share of them.
STRAY_LIMIT = 10.0  # A batch control is set aside if its median move is over this many times the usual control's.
MOST_REACH_NATS = 1.25  # One position of a control that moved further counts as this, so that it can't hide a fault.

# The least evidence for a pass
LEAST_PROMPTS, LEAST_POSITIONS = 8, 24  # among the hits, and again among the controls
LEAST_FOR_A_SCALE = 4  # prompts, before controls can fail anything that isn't gross
LONG_STRETCH = 32  # Controls that moved this many tokens into their prompt are a kind of their own.
LEAST_CANARIES = 4
LEAST_CAUGHT_SHARE = 1 / 3  # Were that share of eight hits to fail alone, one of them would in 19 runs of 20.
SIMILAR_LENGTH = 1.8  # A control or a canary stands for prompts up to this many times as long or as short.
NOISIER_LIMIT = 3.0  # A candidate's controls may move this many times as far as its baseline's.
