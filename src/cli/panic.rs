//! What the user is left with after a bug: a working terminal, and the box.

use std::io::IsTerminal;

use rustix::termios::{OptionalActions, tcgetattr, tcgetpgrp, tcsetattr};

use super::ui::write_lines;
use crate::sys;

/// Leaves the alternate screen, shows the cursor, and ends mouse reports and bracketed paste.
const RESET: &[u8] = b"\x18\x1b[?1049l\x1b[0m\x1b[?25h\x1b[?1000;1002;1003;1006;2004l";

/// A panic in any thread ends the process at once, as SIGKILL would, which every store is made to
/// survive. Aborting instead could dump the run's secrets in a core file.
pub fn exit_cleanly_with(status: u8) {
    let terminal = sys::standard_streams()
        .into_iter()
        .find(IsTerminal::is_terminal);
    let terminal = terminal.and_then(|stream| Some((stream, tcgetattr(stream).ok()?)));
    let describe = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |panic| {
        if let Some((stream, modes)) = &terminal
            && tcgetpgrp(stream)
                .ok()
                .is_none_or(|group| group == rustix::process::getpgrp())
            && tcgetattr(stream).is_ok_and(|now| now.local_modes != modes.local_modes)
        {
            let _ = tcsetattr(stream, OptionalActions::Flush, modes);
            let _ = rustix::io::write(stream, RESET);
        }
        describe(panic);
        write_lines(
            "error: this is a bug in safebox; please report the lines above\n\
             hint: pending changes are kept: see `safebox status`",
        );
        std::process::exit(status.into());
    }));
}
