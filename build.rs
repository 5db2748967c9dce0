//! Packs the programs' relocations where this machine's glibc can load that, which saves 300 kB each.

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    let said = std::process::Command::new("getconf").arg("GNU_LIBC_VERSION").output();
    let minor = said.ok().and_then(|said| {
        let said = String::from_utf8(said.stdout).ok()?;
        said.trim().strip_prefix("glibc 2.")?.split('.').next()?.parse::<u32>().ok()
    });
    if minor >= Some(36) && std::env::var("HOST") == std::env::var("TARGET") {
        println!("cargo::rustc-link-arg-bins=-Wl,-z,pack-relative-relocs");
    }
}
