//! Sizes that a run may not exceed: one for all memories, or one for each that is named.

use std::fmt;
use std::str::FromStr;

use memcreep_format::Memory;

use crate::units::Bytes;

/// Which memories a budget is for. The most specific sorts last.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Scope {
    All,
    EachDevice,
    Only(Memory),
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Budgets(Vec<(Scope, Bytes)>);

impl Scope {
    pub fn covers(self, memory: Memory) -> bool {
        match self {
            Self::All => true,
            Self::EachDevice => matches!(memory, Memory::Cuda(_)),
            Self::Only(only) => only == memory,
        }
    }
}

impl FromStr for Scope {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match text.trim().to_lowercase().as_str() {
            "all" => Ok(Self::All),
            "cuda" => Ok(Self::EachDevice),
            name => name
                .parse()
                .map(Self::Only)
                .map_err(|_| format!("{text:?} is not a memory: write host, shared, pinned, cuda, cuda:N or all")),
        }
    }
}

impl fmt::Display for Scope {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::All => f.write_str("all"),
            Self::EachDevice => f.write_str("cuda"),
            Self::Only(memory) => memory.fmt(f),
        }
    }
}

impl Budgets {
    /// The budgets of a flag that was given several times.
    pub fn join(parts: &[Self]) -> Result<Self, String> {
        let mut all: Vec<_> = parts.iter().flat_map(|part| part.0.clone()).collect();
        all.sort_by_key(|(scope, _)| *scope);
        all.dedup();
        match all.windows(2).find(|pair| pair[0].0 == pair[1].0) {
            Some(pair) => Err(format!("{} has two budgets, {} and {}. Keep one", pair[0].0, pair[0].1, pair[1].1)),
            None => Ok(Self(all)),
        }
    }

    /// The most specific budget that covers a memory.
    pub fn of(&self, memory: Memory) -> Option<(Scope, Bytes)> {
        self.0.iter().copied().filter(|(scope, _)| scope.covers(memory)).max_by_key(|(scope, _)| *scope)
    }

    pub fn smallest(&self) -> Option<Bytes> {
        self.0.iter().map(|(_, size)| *size).min_by(|a, b| a.0.total_cmp(&b.0))
    }

    pub fn scopes(&self) -> impl Iterator<Item = Scope> {
        self.0.iter().map(|(scope, _)| *scope)
    }
}

/// `1MiB`, or `host=1MiB,cuda=0`. A comma that no memory follows belongs to the size, which will refuse it.
impl FromStr for Budgets {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let mut entries: Vec<String> = Vec::new();
        for part in text.split(',') {
            match entries.last_mut().filter(|_| !part.contains('=')) {
                Some(last) => *last += &format!(",{part}"),
                None => entries.push(part.to_owned()),
            }
        }
        let budget = |entry: &String| {
            let (scope, size) = entry.split_once('=').unwrap_or(("all", entry));
            Ok((scope.parse()?, size.parse()?))
        };
        Self::join(&[Self(entries.iter().map(budget).collect::<Result<_, String>>()?)])
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_most_specific_budget_applies() {
        let budgets: Budgets = "3, cuda:1 = 1,CUDA=2".parse().unwrap();
        let sizes = [Memory::Cuda(1), Memory::Cuda(0), Memory::Host].map(|memory| budgets.of(memory).unwrap().1.0);
        assert_eq!(sizes, [1.0, 2.0, 3.0]);
        assert_eq!("host=1k".parse::<Budgets>().unwrap().of(Memory::Shared), None);
    }

    #[test]
    fn ambiguous_budgets_are_refused() {
        for (text, word) in [("host=1,5m", "comma"), ("host=1k,host=2k", "two budgets"), ("gpu=1k", "\"gpu\"")] {
            assert!(text.parse::<Budgets>().unwrap_err().contains(word), "{text}");
        }
    }
}
