.PHONY: demo dev test e2e test-install bench-memory lint crds

demo: ## Watch Executions succeed, get stuck, be tombstoned and resume
	@hack/demo

dev: ## Leave an API server and the operator running
	@hack/dev

# The tests mostly wait for servers, so they take more threads than a small machine has cores.
test: ## Run the tests against real servers; ARGS=budget picks some
	cargo test --locked --no-run
	hack/with-servers cargo test --locked -- --test-threads 4 $(ARGS)

e2e: ## Build the image, and test the chart on a kind cluster of its own
	@e2e/run

test-install: ## Install from git and from the packaged crate, and run each binary outside the checkout
	@hack/test-install

bench-memory: ## Show that a pass's memory does not grow with the bucket
	cargo test --locked --release --test operator --no-run
	hack/with-servers cargo test --locked --release --test operator -- --ignored --nocapture packs::memory

lint: ## Check formatting and lints
	@hack/lint

crds: ## Regenerate crds/ from src/api
	cargo run --locked --quiet -- crds > crds/redrive.yaml.new
	mv crds/redrive.yaml.new crds/redrive.yaml
	cp crds/redrive.yaml charts/redrive/files/crds.yaml
