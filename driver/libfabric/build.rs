//! Keeps the library mapped for good. libfabric unloads its providers at exit, when the threads of
//! a domain that the application left open still run.

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    println!("cargo::rustc-link-arg-cdylib=-Wl,-z,nodelete");
}
