use std::process::ExitCode;

fn main() -> ExitCode {
    user_app::act_as_task_process();
    user_app::cli::main()
}
