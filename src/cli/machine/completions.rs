//! `safebox completions`.

use clap::CommandFactory;
use clap_complete::Shell;

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Arguments {
    /// The shell to complete in
    shell: Shell,
}

const EXAMPLES: &str = "\
Examples:
  echo 'source <(safebox completions bash)' >> ~/.bashrc
  echo 'source <(safebox completions zsh)' >> ~/.zshrc    # after compinit
  echo 'safebox completions fish | source' >> ~/.config/fish/config.fish";

impl Arguments {
    pub fn script(self) -> Vec<u8> {
        let mut script = Vec::new();
        let mut command = crate::cli::Arguments::command();
        clap_complete::generate(self.shell, &mut command, "safebox", &mut script);
        script
    }
}
