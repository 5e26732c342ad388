.PHONY: demo dev test e2e chaos fuzz mutants test-install test-upgrade bench lint crds

demo: ## Watch Executions succeed, get stuck, resume, fail and be retried
	@hack/demo

dev: ## Leave an API server, the operator and the console running, with sample work
	@hack/dev

# The tests mostly wait for servers, so they take more threads than a small machine has cores.
test: ## Run the tests against real servers; ARGS=budget picks some
	cargo test --locked --no-run
	hack/with-servers cargo test --locked -- --test-threads 4 $(ARGS)

e2e: ## Build the image, and test the chart on a kind cluster of its own
	@e2e/run

test-upgrade: ## On kind, upgrade from release 0.1.0 with work in flight; it needs the git history
	@e2e/upgrade

chaos: ## Run two replicas under 1,000 faults, and check every guarantee; ARGS='--faults 60 --seed 2'
	@hack/chaos $(ARGS)

fuzz: ## Fuzz each of our parsers; ARGS='60 dmi' picks the seconds and the parsers
	@hack/fuzz $(ARGS)

mutants: ## List the changes to the rules that no test notices; needs cargo-mutants
	cargo mutants $(ARGS)

test-install: ## Install from git and from the packaged crate, and run each binary outside the checkout
	@hack/test-install

bench: ## Measure it beside the API server's own cost and its peers; ARGS=floor picks a part
	@hack/bench $(ARGS)

lint: ## Check formatting and lints
	@hack/lint

crds: ## Regenerate crds/ from src/api
	cargo run --locked --quiet -- crds > crds/redrive.yaml.new
	mv crds/redrive.yaml.new crds/redrive.yaml
	cp crds/redrive.yaml charts/redrive/files/crds.yaml
