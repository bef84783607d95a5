//! Running a command: its view, its walls, its life and its terminal.

mod faults;
mod init;
mod lifecycle;
mod programs;
mod renames;
mod streams;
mod system_calls;
mod terminal;
mod walls;
