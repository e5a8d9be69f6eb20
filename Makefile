# Tests mostly wait for engines, so more of them run at once than there are cores.
JOBS ?= 6

.PHONY: demo test test-slow test-full test-quick lint check-macos static dist soak bench

demo:
	cargo build --locked --release
	scripts/setup
	scripts/demo target/release/tfleash

test: static
	scripts/setup servers
	cargo test --locked -- --test-threads $(JOBS)

# Also the tests that cost too much for a working loop. CI runs this.
test-slow:
	scripts/setup earlier
	TEST_SLOW=1 $(MAKE) test

# Also every engine, the stacks on AWS and PostgreSQL, the packaging rebuilds and the repeated rounds. A release runs this.
test-full:
	scripts/setup earlier aws postgres
	TEST_FULL=1 $(MAKE) test

# The unit tests, and the tests that need no real engine.
test-quick:
	cargo test --locked -- --test-threads $(JOBS) --skip @

lint:
	scripts/setup lint
	cargo fmt --check
	cargo clippy --locked --all-targets -- -D warnings
	PATH="$(CURDIR)/.tools/bin:$$PATH" shellcheck $$(git grep -lE '^#!.*(ba)?sh$$' -- ':!*.rs' ':!*.md')
	PATH="$(CURDIR)/.tools/bin:$$PATH" actionlint
	export PATH="$(CURDIR)/.tools/bin:$$PATH" && cd packaging/action && npm ci --silent && npm run --silent lint

# Type-checks the builds for macOS and for Linux on arm64. Without micromamba it needs `rustup target add` for both.
check-macos:
	scripts/setup macos
	PATH="$(CURDIR)/.tools/rust-macos/bin:$$PATH" RUSTFLAGS="-D warnings" \
		cargo check --locked --all-targets --target-dir target/macos \
		--target aarch64-apple-darwin --target aarch64-unknown-linux-gnu

static:
	packaging/static

dist: static
	packaging/dist target/static/tfleash dist

soak: static
	scripts/setup servers
	TEST_BINARY=target/static/tfleash cargo bench --locked --bench soak -- $(ARGS)

bench: static
	scripts/setup servers aws
	TEST_BINARY=target/static/tfleash cargo bench --locked --bench figures -- $(ARGS)
