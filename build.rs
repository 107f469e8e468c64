fn main() {
    // These folders are embedded, and `include_dir` can't tell Cargo so.
    println!("cargo::rerun-if-changed=labs");
    println!("cargo::rerun-if-changed=scenarios");
}
