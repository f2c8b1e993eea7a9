//! NumPy.

use super::Framework;

pub const FRAMEWORK: Framework =
    Framework { name: "NumPy", package: "numpy", large_blocks_are_claimed: true, ..Framework::PLAIN };
