# Tests mostly wait for engines, so more of them run at once than there are cores.
JOBS ?= 6

.PHONY: demo test test-quick lint

demo:
	cargo build --locked --release
	fixtures/setup
	fixtures/demo target/release/tfleash

test:
	fixtures/setup servers
	cargo test --locked -- --test-threads $(JOBS)

# The unit tests, and the tests that need no real engine.
test-quick:
	cargo test --locked -- --test-threads $(JOBS) --skip @

lint:
	fixtures/setup lint
	cargo fmt --check
	cargo clippy --locked --all-targets -- -D warnings
	PATH="$(CURDIR)/.tools/bin:$$PATH" shellcheck $$(git grep -lE '^#!.*(ba)?sh$$' -- ':!*.rs' ':!*.md')
