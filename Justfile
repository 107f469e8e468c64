# Show the recipes
default:
    @just --list

# Install what the tests need, and make the Docker base image
setup:
    scripts/setup.sh

# Lint, and run the tests that need no root, Docker, network or engine build
quick:
    scripts/quick.sh

# Set up, lint and run every test
test:
    scripts/test.sh

# rustfmt, clippy, ruff and mypy
lint:
    scripts/lint.sh

# Run what takes too long for CI: ASan, OpenVINO, vLLM, source builds in Docker, and the slow tests
labs: setup
    cargo run -- run scenarios/mrope-pos-overread-asan --runtime process
    cargo test --locked --workspace --no-fail-fast --test engines -- --ignored

# Fuzz each parser for so many seconds; needs `cargo install --locked cargo-fuzz`
fuzz seconds="180":
    scripts/fuzz.sh {{ quote(seconds) }}

# Measure speed and memory; name some to run only those
bench *names:
    cargo build --release --locked
    python3 benches/bench.py target/release/reprolab {{ names }}
