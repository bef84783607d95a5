//! Input modes that the screen model does not know, and queries that a run needs answered.

use std::fmt::Write;

use memchr::memmem;

/// The kitty protocol promises no deeper stack.
const MOST_PUSHED: usize = 8;

#[derive(Default)]
pub struct Modes {
    /// The stack of flags of the kitty keyboard protocol.
    keyboard: Vec<u16>,
    modify_other_keys: u16,
    reports_focus: bool,
}

/// The parameters and the final byte of each control sequence.
fn sequences(output: &[u8]) -> impl Iterator<Item = (&str, u8)> {
    memmem::find_iter(output, b"\x1b[").filter_map(|start| {
        let rest = &output[start + 2..];
        let length = rest
            .iter()
            .take(32)
            .position(|byte| !(0x20..0x40).contains(byte))?;
        Some((str::from_utf8(&rest[..length]).ok()?, rest[length]))
    })
}

impl Modes {
    pub fn observe(&mut self, output: &[u8]) {
        for (parameters, action) in sequences(output) {
            match (parameters.split_at_checked(1), action) {
                (Some((">", flags)), b'u') if self.keyboard.len() < MOST_PUSHED => {
                    self.keyboard.push(flags.parse().unwrap_or(0));
                }
                (Some(("<", count)), b'u') => {
                    let left = self
                        .keyboard
                        .len()
                        .saturating_sub(count.parse().unwrap_or(1));
                    self.keyboard.truncate(left);
                }
                (Some((">", setting)), b'm') if setting.starts_with('4') => {
                    self.modify_other_keys =
                        setting.get(2..).and_then(|it| it.parse().ok()).unwrap_or(0);
                }
                (Some(("?", modes)), b'h' | b'l') if modes.split(';').any(|it| it == "1004") => {
                    self.reports_focus = action == b'h';
                }
                _ => {}
            }
        }
    }

    /// What switches them on in a fresh terminal, or off again.
    pub fn switch(&self, on: bool) -> String {
        let mut text = String::new();
        for flags in &self.keyboard {
            let _ = if on {
                write!(text, "\x1b[>{flags}u")
            } else {
                write!(text, "\x1b[<u")
            };
        }
        if self.modify_other_keys != 0 {
            let _ = write!(
                text,
                "\x1b[>4;{}m",
                if on { self.modify_other_keys } else { 0 }
            );
        }
        if self.reports_focus {
            text.push_str(if on { "\x1b[?1004h" } else { "\x1b[?1004l" });
        }
        text
    }
}

/// Programs wait for their terminal to say where the cursor is and what kind it is, and some give
/// up if it does not. With no terminal attached, these stand in.
pub fn replies(output: &[u8]) -> impl Iterator<Item = &'static str> {
    sequences(output).filter_map(|sequence| match sequence {
        ("6", b'n') => Some("\x1b[1;1R"),
        ("" | "0", b'c') => Some("\x1b[?62;22c"),
        _ => None,
    })
}
