PYTHON ?= python3
PEER_PYTHON ?= $(PYTHON)
MODEL ?= $(CURDIR)/.engines/smollm2-135m-q8_0.gguf
BIN := $(CURDIR)/.venv/bin
CONDA := $(CURDIR)/.engines/conda
export MODEL
export PATH := $(BIN):$(PATH):$(CONDA)/bin
INSTALL := "$(BIN)/pip" install --quiet --constraint constraints.txt --editable
RECEIPT := "$(BIN)/receipt"

.PHONY: test test-slow test-vllm lint docs demo demo-llama demo-baseline scenarios bench sweep-noise sweep-compare sweep-qualify sweep-speed sweep-soak real-bugs hunt fuzz model tiny-models llama-server

# There are more workers than a small machine has cores, because many tests wait for a server.
test: lint
	"$(BIN)/pytest" -n 4 --dist worksteal -m "not slow"

test-slow: .venv/dev.installed
	"$(BIN)/pytest" -n 3 --dist loadgroup -m slow

test-vllm: .venv/dev.installed
	@command -v vllm >/dev/null || { echo "There is no vllm on the path. Install vLLM, or add its bin folder to PATH."; exit 1; }
	TEST_VLLM=1 "$(BIN)/pytest" tests/examples/test_vllm.py

lint: .venv/dev.installed
	"$(BIN)/ruff" check .
	"$(BIN)/ruff" format --check .
	"$(BIN)/mypy" -p receipt
	"$(BIN)/mypy" examples/simulator action
	"$(BIN)/lint-imports"

docs: .venv/dev.installed
	"$(BIN)/python" -m tests.manual

demo: .venv/installed
	rm -rf out/demo out/demo.journal out/tampered
	$(RECEIPT) record -o out/demo -- examples/simulator/run_suite.sh
	$(RECEIPT) audit out/demo
	cp -R out/demo out/tampered && echo "all is well" >> out/tampered/logs/serve-on.log
	$(RECEIPT) audit out/tampered; test $$? = 3

demo-llama: .venv/installed llama-server model
	rm -rf out/llama out/llama.journal
	$(RECEIPT) record -o out/llama -- examples/llama-cpp/run_suite.sh
	$(RECEIPT) audit out/llama

demo-baseline: .venv/installed llama-server model
	rm -rf out/same out/same.journal out/damaged out/damaged.journal
	$(RECEIPT) record -o out/same -- examples/baseline/run_suite.sh
	$(RECEIPT) audit out/same
	$(RECEIPT) record -o out/damaged -- examples/baseline/run_suite.sh --rope-freq-base 10000
	$(RECEIPT) audit out/damaged; test $$? = 1

scenarios: .venv/installed
	rm -rf out/scenarios
	set -e; for name in admission cold-means-cold rewind sinks agents; do \
	    (cd examples/$$name && receipt record -o ../../out/scenarios/$$name -- ./run_suite.sh); \
	    receipt audit out/scenarios/$$name; \
	    receipt report out/scenarios/$$name --challenge -o out/scenarios/$$name.md; \
	done

bench: .venv/dev.installed .venv/peers/installed llama-server model
	"$(BIN)/python" -m tests.bench $(ONLY)

sweep-noise: .venv/dev.installed llama-server model tiny-models
	"$(BIN)/python" -m tests.sweeps.noise simulator --seeds 200
	"$(BIN)/python" -m tests.sweeps.noise llama --seeds 40
	"$(BIN)/python" -m tests.sweeps.noise llama --seeds 2 --model smollm2 --seconds 180 --threads 2
	"$(BIN)/python" -m tests.sweeps.noise stale-token --seeds 20 --model smollm2 --seconds 180 --threads 2

sweep-qualify: .venv/dev.installed
	"$(BIN)/python" -m tests.sweeps.qualify_faults --shrink
	"$(BIN)/python" -m tests.sweeps.qualify_faults healthy --noise
	"$(BIN)/python" -m tests.sweeps.qualify_faults healthy --noise --first-seed 2000 --seeds 10 --requests 1500
	"$(BIN)/python" -m tests.sweeps.qualify_faults healthy --noise --first-seed 2000 --seeds 2 --requests 5000

# It needs guidellm on PATH, and the old builds that `make real-bugs` installs.
sweep-compare: .venv/dev.installed llama-server tiny-models
	"$(BIN)/python" -m tests.sweeps.compare

sweep-speed: .venv/dev.installed llama-server tiny-models
	mkdir -p out && "$(BIN)/python" -m tests.sweeps.speed out/speed-starts.jsonl

# ONLY names some of the bugs. The builds take several gigabytes, and ten seeds take about three hours.
real-bugs: .venv/dev.installed tiny-models
	"$(BIN)/python" -m tests.real_bugs triggers $(ONLY)
	"$(BIN)/python" -m tests.real_bugs qualify $(ONLY) --seeds $(or $(SEEDS),10)
	"$(BIN)/python" -m tests.real_bugs shrink $(ONLY)

hunt: .venv/dev.installed tiny-models
	"$(BIN)/python" -m tests.real_bugs hunt --seeds $(or $(SEEDS),60)

sweep-soak: .venv/dev.installed
	mkdir -p out && rm -rf out/soak && "$(BIN)/python" -m tests.sweeps.soak out/soak

fuzz: .venv/dev.installed .venv/fuzz.installed
	"$(BIN)/python" -m tests.fuzz

llama-server:
	@command -v llama-server >/dev/null || examples/llama-cpp/install.sh "$(CONDA)" \
	    "$$(test "$$(uname)" = Linux && echo 'llama.cpp=*=cpu*' || echo llama.cpp)"

model:
	@test -f "$(MODEL)" || { $(MAKE) .venv/model.installed && "$(BIN)/python" examples/llama-cpp/convert.py "$(MODEL)"; }

# The copy of the generator says which version of it wrote the models.
tiny-models:
	@cmp -s tests/real_bugs/models.py .engines/tiny/generator.txt || { $(MAKE) .venv/model.installed \
	    && "$(BIN)/python" tests/real_bugs/models.py .engines/tiny && cp tests/real_bugs/models.py .engines/tiny/generator.txt; }

.venv/installed: pyproject.toml constraints.txt
	$(PYTHON) -c 'import sys; sys.exit(None if sys.version_info >= (3, 11) else "Python 3.11 or later is needed: set PYTHON.")'
	test -d .venv || $(PYTHON) -m venv .venv
	$(INSTALL) .
	touch $@

.venv/%.installed: .venv/installed
	$(INSTALL) '.[$*]'
	touch $@

# Apart, because mitmproxy pins libraries that we use too. Before 12 it can't store a streamed body.
.venv/peers/installed: | .venv/installed
	$(PEER_PYTHON) -c 'import sys; sys.exit(None if sys.version_info >= (3, 12) else "mitmproxy needs Python 3.12: set PEER_PYTHON.")'
	$(PEER_PYTHON) -m venv --clear .venv/peers
	.venv/peers/bin/pip install --quiet 'mitmproxy>=12' in-toto
	touch $@
