fn main() -> std::process::ExitCode {
    reprolab::main()
}
