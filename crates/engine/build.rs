use std::path::PathBuf;

fn main() {
    build_preloaded("src/stacks/handler.c", "reprolab-stacks.so");
    build_preloaded("src/trace/watcher.c", "reprolab-trace.so");
    build_preloaded("src/lines/breakpoints.c", "reprolab-lines.so");
}

/// The library is linked against empty stand-ins for the C library, so that it asks for no symbol
/// version and loads on systems that are older than this one.
fn build_preloaded(source: &str, library: &str) {
    println!("cargo::rerun-if-changed={source}");
    let out = PathBuf::from(std::env::var_os("OUT_DIR").expect("Cargo sets it"));
    let link = |name: &str, inputs: &[PathBuf]| {
        let mut compiler = std::process::Command::new(cc::Build::new().get_compiler().path());
        compiler.args(["-shared", "-fPIC", "-O2", "-nostdlib", "-Wl,--no-as-needed"]);
        compiler
            .args(["-fno-stack-protector", "-U_FORTIFY_SOURCE", "-fexceptions", "-fno-math-errno"]);
        // On Arm, atomics would otherwise call helpers in libgcc, which is not linked.
        if std::env::var("CARGO_CFG_TARGET_ARCH").is_ok_and(|arch| arch == "aarch64") {
            compiler.arg("-mno-outline-atomics");
        }
        compiler.arg(format!("-Wl,-soname,{name}")).args(inputs).arg("-o").arg(out.join(name));
        assert!(compiler.status().is_ok_and(|status| status.success()), "{compiler:?} failed");
        out.join(name)
    };
    let empty = [out.join("empty.c")];
    std::fs::write(&empty[0], "").expect("OUT_DIR is writable");
    let inputs = [source.into(), link("libdl.so.2", &empty), link("libpthread.so.0", &empty)];
    link(library, &inputs);
}
