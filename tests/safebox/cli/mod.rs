//! The command line itself: options, exit statuses, and what messages claim and advise.

mod messages;
mod misses;
mod options;
