//! Judges a run. Every step is a function of the evidence that `store` has read: none writes a file or a sentence.
//!
//! | Step | Module | Gives |
//! |---|---|---|
//! | Phases | [`phases`] | The loops to judge, and which of them can leak |
//! | Growth | [`growth`], applied by [`examiner`] to sizes that `calibration` has corrected | What grows in each phase, and how fast |
//! | Holders | [`holders`], [`attribution`] | What keeps each growing site's blocks |
//! | Cause | [`causes`] | Why, and the fix |
//! | Verdict | [`ranks`], [`job`] | One answer for all processes |
//!
//! [`process`] runs the first four for one process. [`peaks`] finds when each memory was fullest, [`oom`] explains
//! one that ran out, and [`diff`] compares dumps.

pub mod accounting;
pub mod attribution;
pub mod books;
mod calibration;
pub mod causes;
pub mod device_state;
pub mod diff;
#[cfg(test)]
pub mod evidence;
pub mod examiner;
pub mod growth;
pub mod holders;
pub mod job;
pub mod leak;
mod offspring;
pub mod oom;
pub mod peaks;
pub mod phases;
pub mod process;
pub mod ranks;
pub mod remarks;
pub mod thresholds;
