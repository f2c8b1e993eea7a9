//! Leaks that a project has chosen to live with. No part of a rule is a line number, so it survives edits.

use std::path::Path;
use std::str::FromStr;

use super::budget::Scope;
use crate::report::answer::Finding;
use crate::settings;
use crate::units::Bytes;
use memcreep_format::package_of;

const KEYS: [&str; 9] = ["package", "file", "function", "source", "held-by", "cause", "memory", "max-growth", "reason"];

/// A finding is accepted if it passes every test.
#[derive(Clone, Debug, Default)]
pub struct Accept {
    tests: Vec<Test>,
    pub max_growth: Option<Bytes>,
    pub reason: Option<String>,
    /// The tests, as they were written.
    pub text: String,
}

#[derive(Clone, Debug)]
enum Test {
    Package(String),
    File(String),
    Function(String),
    Source(String),
    HeldBy(String),
    Cause(String),
    Memory(Scope),
}

impl Accept {
    pub fn matches(&self, finding: &Finding) -> bool {
        // Only the main allocating line counts: a minor one must not excuse the whole leak.
        let lines = || finding.kept_at.iter().chain(finding.allocated_at.first());
        self.tests.iter().all(|test| match test {
            Test::Package(name) => {
                let keeper = finding.kept_at.as_ref().and_then(|line| package_of(&line.file));
                let package = finding.library.as_ref().map(|library| library.package.as_str()).or(keeper);
                let installed = finding.library.as_ref().and_then(|library| library.distribution.as_deref());
                let is_named = |known: &str| known.replace('-', "_").eq_ignore_ascii_case(&name.replace('-', "_"));
                package.into_iter().chain(package.and_then(|it| it.split('.').next())).chain(installed).any(is_named)
            }
            Test::File(end) => lines().any(|line| Path::new(&line.file).ends_with(end.trim_start_matches("./"))),
            Test::Function(name) => lines().any(|line| line.function.as_ref() == Some(name)),
            Test::Source(part) => lines().any(|line| line.source.as_ref().is_some_and(|source| source.contains(part))),
            Test::HeldBy(part) => finding.held_by.iter().chain(&finding.holder_path).any(|it| it.contains(part)),
            Test::Cause(cause) => finding.cause == Some(cause),
            Test::Memory(scope) => scope.covers(finding.memory),
        })
    }

    fn set(&mut self, key: &str, value: String) -> Result<(), String> {
        if value.trim().is_empty() {
            return Err(format!("{key} is empty"));
        }
        let written = format!("{key}={value}");
        let test = match key.replace('_', "-").as_str() {
            "max-growth" if self.max_growth.is_some() => return Err(format!("{key} is set twice. Keep one")),
            "max-growth" => return value.parse().map(|size| self.max_growth = Some(size)),
            "reason" => {
                self.reason = Some(value);
                return Ok(());
            }
            "package" => Test::Package(value),
            "file" => Test::File(value),
            "function" => Test::Function(value),
            "source" => Test::Source(value),
            "held-by" => Test::HeldBy(value),
            "cause" => Test::Cause(value),
            "memory" => Test::Memory(value.parse()?),
            _ => {
                return Err(match settings::nearest(key, KEYS) {
                    Some(meant) => format!("unknown key {key:?}. Did you mean {meant:?}?"),
                    None => format!("unknown key {key:?}. The keys are {}", KEYS.join(", ")),
                });
            }
        };
        self.tests.push(test);
        self.text += &format!("{}{written}", if self.text.is_empty() { "" } else { ", " });
        Ok(())
    }
}

/// A package's name, one `key=value`, or a TOML inline table.
impl FromStr for Accept {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let mut accept = Self::default();
        if text.trim_start().starts_with('{') {
            let value: toml::Value =
                text.trim().parse().map_err(|error: toml::de::Error| error.message().to_owned())?;
            for (key, value) in value.as_table().into_iter().flatten() {
                match value {
                    toml::Value::String(text) => accept.set(key, text.clone())?,
                    toml::Value::Integer(number) => accept.set(key, number.to_string())?,
                    other => return Err(format!("{key} must be text in quotes, not {other}")),
                }
            }
        } else {
            let (key, value) = text.split_once('=').unwrap_or(("package", text));
            accept.set(key.trim(), value.trim().to_owned())?;
        }
        if accept.tests.iter().all(|test| matches!(test, Test::Memory(_))) {
            return Err(format!("this would accept every leak. Add one of {}", KEYS[..6].join(", ")));
        }
        Ok(accept)
    }
}
