//! Enough knowledge of what the run has drawn to put a question over it and take it off again.

use std::num::NonZeroU16;

use rustix::termios::Winsize;

use super::modes::{self, Modes};

const ESCAPE: u8 = 0x1b;
const LONGEST_SEQUENCE: usize = 4096;
const LARGEST_SIDE: u16 = 1000;
/// Ends any sequence that the run left open, and any hold on drawing.
const INTERRUPT: &str = "\x18\x1b\\\x1b[?2026l";
/// Undoes what could hide or garble text: origin mode, other character sets, insertion, colours.
const PLAIN_TEXT: &str = "\x1b[?6l\x1b(B\x0f\x1b[4l\x1b[0m";

/// The terminal itself keeps the main screen while the alternate one shows, so only the alternate
/// screen is modelled, and ordinary output costs nothing.
pub struct Screen {
    size: (NonZeroU16, NonZeroU16),
    model: Option<vt100::Parser>,
    /// The start of an escape sequence or character that the output so far ends in.
    unfinished: Vec<u8>,
    modes: Modes,
}

impl Screen {
    pub fn new(size: Winsize) -> Self {
        Self {
            size: sides(size),
            model: None,
            unfinished: Vec::new(),
            modes: Modes::default(),
        }
    }

    pub fn resize(&mut self, size: Winsize) {
        self.size = sides(size);
        if let Some(model) = &mut self.model {
            model.set_size(self.size.0, self.size.1);
        }
    }

    /// Rows and columns.
    pub fn size(&self) -> (usize, usize) {
        (self.size.0.get().into(), self.size.1.get().into())
    }

    /// With `replies`, also answers what the run asks of its terminal.
    pub fn observe(&mut self, output: &[u8], replies: Option<&mut Vec<u8>>) {
        let mut joined = std::mem::take(&mut self.unfinished);
        let output = if joined.is_empty() {
            output
        } else {
            joined.extend(output);
            &joined
        };
        let (finished, unfinished) = output.split_at(finished_length(output));
        self.modes.observe(finished);
        if let Some(replies) = replies {
            replies.extend(modes::replies(finished).flat_map(str::bytes));
        }
        if self.is_alternate() || memchr::memmem::find(finished, b"\x1b[?").is_some() {
            let (rows, columns) = self.size;
            self.model
                .get_or_insert_with(|| vt100::Parser::new(rows, columns, 0))
                .process(finished);
        }
        if unfinished.len() <= LONGEST_SEQUENCE {
            self.unfinished = unfinished.to_vec();
        }
    }

    /// Sets the run's screen aside, and asks for plain key codes.
    pub fn cover(&self) -> String {
        let switch = if self.is_alternate() {
            ""
        } else {
            "\x1b[?1049h"
        };
        format!("{INTERRUPT}{switch}\x1b[>0u{PLAIN_TEXT}")
    }

    pub fn uncover(&self) -> Vec<u8> {
        let restore = match self.model.as_ref().map(vt100::Parser::screen) {
            Some(screen) if screen.alternate_screen() => screen.contents_formatted(),
            Some(screen) if screen.hide_cursor() => "\x1b[?1049l\x1b[?25l".into(),
            _ => "\x1b[?1049l".into(),
        };
        [b"\x1b[<u", restore.as_bytes(), &self.unfinished].concat()
    }

    /// Switches off what a program that was killed left on.
    pub fn reset(&self) -> String {
        let Some(screen) = self.model.as_ref().map(vt100::Parser::screen) else {
            return self.modes.switch(false);
        };
        let leave = if screen.alternate_screen() {
            "\x1b[r\x1b[?1049l"
        } else {
            ""
        };
        let input_modes = vt100::Parser::default().screen().input_mode_diff(screen);
        let others = self.modes.switch(false);
        format!("{INTERRUPT}{others}{leave}\x1b[0m\x1b[?25h{input_modes}")
    }

    /// Puts a fresh terminal in the state in which the run believes its own to be.
    pub fn restore(&self) -> Vec<u8> {
        let state = match self.model.as_ref().map(vt100::Parser::screen) {
            Some(screen) if screen.alternate_screen() => {
                format!("\x1b[?1049h{}", screen.state_formatted())
            }
            Some(screen) if screen.hide_cursor() => screen.input_mode_formatted() + "\x1b[?25l",
            Some(screen) => screen.input_mode_formatted(),
            None => String::new(),
        };
        [
            (state + &self.modes.switch(true)).as_bytes(),
            &self.unfinished,
        ]
        .concat()
    }

    pub fn sides(&self) -> (NonZeroU16, NonZeroU16) {
        self.size
    }

    pub fn is_alternate(&self) -> bool {
        self.model
            .as_ref()
            .is_some_and(|model| model.screen().alternate_screen())
    }
}

fn sides(size: Winsize) -> (NonZeroU16, NonZeroU16) {
    let side = |cells: u16, usual| {
        NonZeroU16::new(if cells < 2 {
            usual
        } else {
            cells.min(LARGEST_SIDE)
        })
        .unwrap_or(NonZeroU16::MIN)
    };
    (side(size.ws_row, 24), side(size.ws_col, 80))
}

fn finished_length(output: &[u8]) -> usize {
    if let Some(start) = memchr::memrchr(ESCAPE, output) {
        let is_finished = match &output[start + 1..] {
            [b'[', rest @ ..] => rest.iter().any(|byte| (0x40..0x7f).contains(byte)),
            [b']', rest @ ..] => rest.contains(&7),
            // These end in another escape.
            [b'P' | b'X' | b'^' | b'_', ..] => false,
            rest => rest.iter().any(|byte| *byte >= 0x30),
        };
        if !is_finished {
            return start;
        }
    }
    let tail = &output[output.len().saturating_sub(3)..];
    let cut = tail
        .iter()
        .rposition(|byte| *byte >= 0xc0)
        .filter(|&lead| str::from_utf8(&tail[lead..]).is_err());
    cut.map_or(output.len(), |lead| output.len() - tail.len() + lead)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Whatever a run prints, in whatever pieces, the screen after a question is the one before.
    #[test]
    fn a_question_leaves_no_trace() {
        const SWITCH: &str = "into the alternate screen, or out of it";
        let pieces = [
            "text",
            "é",
            "世界",
            "\r\n",
            SWITCH,
            "\x1b[31;1m",
            "\x1b[0m",
            "\x1b[5;78H",
            "\x1b[2J",
            "\x1b[K",
            "\x1b[3@",
            "\x1b[2P",
            "\x1b[?25l",
            "\x1b]0;title\x07",
            "\x1b[999;999H",
            "\x08",
            "\x1bM",
        ];
        for seed in 0..300 {
            let mut random = fastrand::Rng::with_seed(seed);
            let mut switches = ["\x1b[?1049h", "\x1b[?1049l"].into_iter().cycle();
            let piece = |_| match *random.choice(&pieces).unwrap() {
                SWITCH => switches.next().unwrap(),
                other => other,
            };
            let output: String = (0..60).map(piece).collect();
            let (before, after) = output.as_bytes().split_at(random.usize(..output.len()));
            let mut screen = Screen::new(Winsize {
                ws_row: 24,
                ws_col: 80,
                ws_xpixel: 0,
                ws_ypixel: 0,
            });
            before
                .chunks(random.usize(1..20))
                .for_each(|chunk| screen.observe(chunk, None));

            let [mut undisturbed, mut asked] = [(); 2].map(|()| vt100::Parser::default());
            undisturbed.process(output.as_bytes());
            asked.process(before);
            asked.process(format!("{}\x1b[2J\x1b[Ha question", screen.cover()).as_bytes());
            asked.process(&screen.uncover());
            asked.process(after);
            let text = |parser: &vt100::Parser| {
                parser
                    .screen()
                    .rows(0, 80)
                    .map(|row| row.trim_end().to_owned())
                    .collect::<Vec<_>>()
            };
            assert_eq!(text(&asked), text(&undisturbed), "seed {seed}");
        }
    }
}
