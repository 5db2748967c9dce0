#!/bin/sh
# Builds ccbridge, installs it for this user and runs its setup, which gets any arguments.
# Run it again to upgrade.
set -eu

if ! command -v cargo >/dev/null; then
    echo "install.sh: ccbridge is built with Rust 1.91 or later; get it from https://rustup.rs" >&2
    exit 1
fi
root=${CARGO_INSTALL_ROOT:-${CARGO_HOME:-$HOME/.cargo}}
cargo install --locked --force --path "$(dirname "$0")" --root "$root"
exec "$root/bin/ccbridge" setup "$@"
