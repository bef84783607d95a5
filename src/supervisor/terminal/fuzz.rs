//! The fuzz target for the model of the run's screen.

use rustix::termios::Winsize;

use super::screen::Screen;

/// Whatever a run prints, in whatever pieces and at whatever size, a question can be read over it.
pub fn terminal(bytes: &[u8]) {
    let Some((&[rows, columns, piece], output)) = bytes.split_first_chunk() else {
        return;
    };
    let size = |rows: u8, columns: u8| Winsize {
        ws_row: u16::from(rows % 40),
        ws_col: u16::from(columns % 100),
        ws_xpixel: 0,
        ws_ypixel: 0,
    };
    let mut screen = Screen::new(size(rows, columns));
    let (early, late) = output.split_at(output.len() / 2);
    early
        .chunks(usize::from(piece) + 1)
        .for_each(|it| screen.observe(it, None));
    screen.resize(size(columns, rows));
    screen.observe(late, None);

    let mut real = vt100::Parser::default();
    real.process(output);
    real.process(format!("{}\x1b[2J\x1b[Ha question", screen.cover()).as_bytes());
    assert_eq!(real.screen().contents().trim(), "a question");
    real.process(&screen.uncover());
    real.process(screen.reset().as_bytes());
}
