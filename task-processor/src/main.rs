fn main() -> std::process::ExitCode {
    task_processor::main(std::env::args_os())
}
