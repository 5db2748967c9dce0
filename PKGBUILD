# Maintainer: ccbridge maintainers
# Builds the checkout that this file is in: makepkg -si
# shellcheck shell=bash disable=SC2034,SC2154

pkgname=ccbridge-git
pkgver=0.3.0
pkgrel=1
pkgdesc="One inbox for Claude Code's and Codex's prompts"
arch=(x86_64 aarch64)
license=(MIT)
depends=(gcc-libs glibc)
makedepends=(cargo git jq)
optdepends=(
    'bluez: the Bluetooth buddy'
    'git: a worktree for each task'
    'notification-daemon: desktop notifications'
    'waybar: the inbox in a bar'
)
provides=(ccbridge)
conflicts=(ccbridge)
install=packaging/ccbridge.install
# Rust's linker cannot read the C libraries that GCC compiles for LTO, and cargo strips the programs.
options=('!lto' '!debug')

# makepkg would work in ./src, which is the crate's source, and which its -c and -C delete.
if [[ $BUILDDIR -ef $startdir ]]; then
    BUILDDIR=$startdir/target/makepkg
fi

prepare() {
    cd "$startdir" || return
    cargo fetch --locked
}

pkgver() {
    "$startdir/packaging/version" arch
}

build() {
    cd "$startdir" || return
    cargo build --frozen --release --target-dir "${CARGO_TARGET_DIR:-target}"
}

package() {
    cd "$startdir" || return
    packaging/stage "${CARGO_TARGET_DIR:-target}/release" "$pkgdir" site-functions
    install -Dm644 -t "$pkgdir/usr/share/licenses/$pkgname" LICENSE
}
