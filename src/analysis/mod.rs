//! Judges a run. Every step is a function of the evidence that `store` has read: none writes a file or a sentence.
//!
//! | Step | Module | Gives |
//! |---|---|---|
//! | Phases | [`phases`] | The loops to judge, and which of them can leak |
//! | Holders | [`holders`], [`attribution`] | What keeps each site's blocks |
//! | Growth | [`leaks`], with `ages` and [`growth`] | What grows in each phase, and how fast |
//! | Balance | `leaks::balance` | The claims that the rest of the evidence bears out |
//! | Cause | [`causes`] | Why, and the fix |
//! | Verdict | [`ranks`], [`processes`], [`job`] | One answer for all processes |
//!
//! [`process`] runs the first five for one process. [`peaks`] finds when each memory was fullest, [`oom`] explains
//! one that ran out, and [`diff`] compares dumps.

pub mod accounting;
mod ages;
pub mod attribution;
pub mod causes;
mod children;
pub mod device_state;
pub mod device_usage;
pub mod diff;
#[cfg(test)]
pub mod evidence;
pub mod growth;
pub mod holders;
pub mod inventory;
pub mod job;
pub mod leak;
pub mod leaks;
pub mod lines;
pub mod notes;
pub mod oom;
pub mod peaks;
pub mod phases;
pub mod process;
pub mod processes;
pub mod ranks;
pub mod thresholds;
