fn main() -> std::process::ExitCode {
    safebox::main()
}
