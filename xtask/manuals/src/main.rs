//! Writes man pages and shell completions under a `share` folder: `manuals SHARE`.
//!
//! It is a program apart from xtask, which would otherwise have to build the whole product before any chore.

use std::path::PathBuf;
use std::{env, fs};

use anyhow::{Context, Result};
use clap::CommandFactory;
use clap_complete::Shell;

fn main() -> Result<()> {
    let share = PathBuf::from(env::args_os().nth(1).context("usage: manuals SHARE")?);
    let folder = |relative: &str| fs::create_dir_all(share.join(relative)).map(|()| share.join(relative));
    for mut command in [user_app::cli::Options::command(), worker_server::cli::Options::command()] {
        let name = command.get_name().to_owned();
        clap_mangen::generate_to(command.clone(), folder("man/man1")?)?;
        for (shell, place) in [
            (Shell::Bash, "bash-completion/completions"),
            (Shell::Fish, "fish/vendor_completions.d"),
            (Shell::Zsh, "zsh/vendor-completions"),
        ] {
            clap_complete::generate_to(shell, &mut command, &name, folder(place)?)?;
        }
    }
    Ok(())
}
