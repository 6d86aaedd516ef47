# Needs only Python 3.11+ and make. Everything is installed under this folder.
PYTHON ?= python3
UV := .tools/uv/bin/uv
RUN := $(UV) run --quiet --python $(PYTHON)
# Compiling every import afresh, in each process, would double the time that tests take.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: run test test-slow lint bench chart live mcp fuzz proxies bench-gateway
.PHONY: clients test-clients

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

# Real agent clients, for tests/clients. Needs micromamba. `CLIENTS=pi` installs and tests only pi.
CLIENTS ?= claude codex gemini pi opencode aisdk
npm.claude := @anthropic-ai/claude-code@2.1.358
npm.codex := @openai/codex@0.177.4
npm.gemini := @google/gemini-cli@0.72.0
npm.pi := @earendil-works/pi-coding-agent@1.12.0
npm.opencode := opencode-ai@1.19.5
npm.aisdk := ai@7.1.24 zod@4.7.2 \
	$(addprefix @ai-sdk/,anthropic@4.0.129 google@4.0.137 openai@4.0.145 openai-compatible@3.0.103)
LOOPBACK_ONLY := unshare --map-root-user --net sh -c 'ip link set lo up && exec "$$@"' -

clients: .tools/node/bin/node
	PATH="$(CURDIR)/.tools/node/bin:$$PATH" npm install --silent --ignore-scripts --no-audit \
		--prefix .tools/clients $(foreach client,$(CLIENTS),$(npm.$(client)))

.tools/node/bin/node:
	micromamba create --quiet --yes --prefix $(CURDIR)/.tools/node -c conda-forge nodejs=22

# They get a network of their own, where the system allows one.
test-clients: clients $(UV)
	$(UV) sync --quiet --python $(PYTHON)
	TAILRACE_CLIENTS="$(CLIENTS)" $(if $(shell $(LOOPBACK_ONLY) echo yes 2>/dev/null),$(LOOPBACK_ONLY)) \
		.venv/bin/python -m pytest tests/clients $(ARGS)

# Real MCP servers, whose tools' schemas tests/refusals adapts. Needs npm.
mcp: $(UV)
	$(UV) venv --quiet --allow-existing --python $(PYTHON) .venv-mcp/python
	$(UV) pip install --quiet --python .venv-mcp/python $(addprefix mcp-server-,fetch git time)
	npm install --silent --ignore-scripts --prefix .venv-mcp/node \
		$(addprefix @modelcontextprotocol/server-,everything filesystem memory sequential-thinking)

$(UV):
	$(PYTHON) -m venv .tools/uv
	.tools/uv/bin/python -m pip install --quiet uv
