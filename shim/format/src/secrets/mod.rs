//! Keeps passwords, tokens and keys out of what memcreep writes and prints.
//!
//! No list of names covers every way to spell a secret. So these rules work the other way round: text is hidden unless
//! it is of a kind that the reader needs, and has the shape of something that a person would type as a name.

mod command;
mod source;

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};

use serde::Serializer;

pub use command::{CommandLine, shell_word};
pub use source::{Language, mask_source};

const MASK: &str = "***";

/// A dictionary's key as it may be shown. A table of sessions or of clients is keyed by their tokens.
pub fn mask_key(key: &str) -> &str {
    if looks_random(key) || key.starts_with(MASK) { MASK } else { key }
}

/// Writes a key to a run's folder. A masked one gets 16 bits of its hash, which tell it from its neighbours when two
/// searches are compared, and are far too few to give it away.
pub(crate) fn store_key<S: Serializer>(key: &str, to: S) -> Result<S::Ok, S::Error> {
    let mark = || BuildHasherDefault::<DefaultHasher>::default().hash_one(key) as u16;
    if looks_random(key) { to.collect_str(&format_args!("{MASK}{}", mark())) } else { to.serialize_str(key) }
}

/// Whether a program probably made this text up. A generated token switches between digits, small letters and capitals
/// far more often than a name such as `resnet50` or `all-MiniLM-L6-v2` does.
fn looks_random(text: &str) -> bool {
    const MOST_SWITCHES: usize = 7;
    let switches = |run: &str| {
        let is_switch =
            |(a, b): &(char, char)| a.is_numeric() != b.is_numeric() || a.is_lowercase() && b.is_uppercase();
        run.chars().zip(run.chars().skip(1)).filter(is_switch).count()
    };
    // The longer a run of letters and digits is, the more it must look like a word.
    let is_random = |run: &str| match run.chars().count() {
        ..=8 => false,
        9..=15 => switches(run) > 2,
        length @ 16..=28 => {
            run.contains(char::is_numeric) || !run.contains(char::is_lowercase) || switches(run) * 5 > length
        }
        _ => true,
    };
    let runs = || text.split(|c: char| !c.is_alphanumeric());
    runs().any(is_random) || runs().map(switches).sum::<usize>() > MOST_SWITCHES
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_are_told_from_tokens() {
        for name in ["val_loss", "wav2vec2", "Mixtral-8x7B-Instruct-v0.1", "all-MiniLM-L6-v2", "encoderHiddenStates"] {
            assert_eq!(mask_key(name), name);
        }
        let tokens =
            ["hunter2hunter2", "AKIAABCDEFGH7JKLMNOP", "3f2a9c1e-7b4d-4e8a-9f60-1c2d3e4f5a6b", "1234567890123456"];
        assert_eq!(tokens.map(mask_key), [MASK; 4]);
    }
}
