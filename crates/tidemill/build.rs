//! Packs the program's relocations, which each start reads: unpacked, they are a quarter of a small sync's memory.

use std::env::var;
use std::process::Command;

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    // An older glibc would refuse to start the program.
    let said = Command::new("getconf").arg("GNU_LIBC_VERSION").output().map_or_default(|it| it.stdout);
    let minor = String::from_utf8_lossy(&said).trim().strip_prefix("glibc 2.").and_then(|it| it.parse::<u32>().ok());
    if minor >= Some(36) && var("TARGET") == var("HOST") {
        println!("cargo::rustc-link-arg-bins=-Wl,-z,pack-relative-relocs");
    }
}
