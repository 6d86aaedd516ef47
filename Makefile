# Needs only Python 3.11+ and make. Everything is installed under this folder.
PYTHON ?= python3
UV := .tools/uv/bin/uv
RUN := $(UV) run --quiet --python $(PYTHON)
# Compiling every import afresh, in each process, would double the time that tests take.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: run test test-slow lint bench chart live mcp fuzz proxies bench-gateway

run: $(UV)
	$(RUN) --no-project --isolated --with . tailrace replay examples/captures/*.sse

test: $(UV)
	$(RUN) pytest -m "not slow" --numprocesses auto --maxprocesses 4 --dist worksteal

# The agent runtimes, load, the longest sweeps, and (after `make live`) a real server.
test-slow: $(UV)
	$(RUN) pytest -m slow

lint: $(UV)
	$(RUN) ruff check .
	$(RUN) ruff format --check .
	$(RUN) mypy --strict
	$(RUN) lint-imports

bench: $(UV)
	$(RUN) python -m benchmarks $(ARGS)

# Beside other gateways. Some listen on every interface, so it has a network of its own (Linux).
bench-gateway: proxies $(addprefix .tools/peers/,smg tensorzero litellm)
	$(UV) sync --quiet --python $(PYTHON)
	TAILRACE_BENCH_PEERS=1 unshare --map-root-user --net sh -c \
		'ip link set lo up && .venv/bin/python -m benchmarks gateway gateway_capacity $(ARGS)'

.tools/peers/%: | $(UV)
	$(UV) venv --quiet --python $(PYTHON) $@
	$(UV) pip install --quiet --python $@ '$(subst litellm,litellm[proxy],$*)' || { rm -r $@; false; }

chart: $(UV)
	$(RUN) --group chart python -m benchmarks.chart

fuzz: $(UV)
	$(RUN) --group fuzz python -m tests.fuzz $(ARGS)

# A real server and model for tests/live. Needs micromamba.
live: .tools/llama/bin/llama-server .tools/smol.gguf

.tools/llama/bin/llama-server:
	micromamba create --quiet --yes --prefix $(CURDIR)/.tools/llama -c conda-forge "llama.cpp=*=cpu*"

.tools/smol.gguf: | $(UV)
	$(RUN) --isolated --only-group live python tests/live/small_gguf.py $@.part
	mv $@.part $@

# nginx and Valkey, for the test of two gateways behind a proxy. Needs micromamba.
proxies: .tools/proxies/bin/valkey-server

.tools/proxies/bin/valkey-server:
	micromamba create --quiet --yes --prefix $(CURDIR)/.tools/proxies -c conda-forge nginx valkey-server

# Real MCP servers, whose tools' schemas tests/refusals adapts. Needs npm.
mcp: $(UV)
	$(UV) venv --quiet --allow-existing --python $(PYTHON) .venv-mcp/python
	$(UV) pip install --quiet --python .venv-mcp/python $(addprefix mcp-server-,fetch git time)
	npm install --silent --ignore-scripts --prefix .venv-mcp/node \
		$(addprefix @modelcontextprotocol/server-,everything filesystem memory sequential-thinking)

$(UV):
	$(PYTHON) -m venv .tools/uv
	.tools/uv/bin/python -m pip install --quiet uv
