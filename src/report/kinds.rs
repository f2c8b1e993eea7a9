//! Sums up a job's processes by kind, so that sixteen workers of one pool take one row.

use super::answer::{ProcessSummary, Report, Verdict};
use crate::analysis::processes::Role;
use crate::symbols::file_name;
use crate::units::{Bytes, counted};

const MOST_ROWS: usize = 6;

/// What each kind runs, how many there are of it with their size, and its verdict. Nothing for a job of one kind.
///
/// Shells and other helpers that could not be judged are left out.
pub fn rows(report: &Report) -> Vec<[String; 3]> {
    let mut kinds: Vec<((String, Role), Vec<&ProcessSummary>)> = Vec::new();
    let matters =
        |it: &&ProcessSummary| matches!(it.role, Role::Main | Role::Worker) || it.verdict != Verdict::Inconclusive;
    for process in report.processes.iter().filter(matters) {
        let kind = (name(process), process.role);
        match kinds.iter_mut().find(|(known, _)| *known == kind) {
            Some((_, members)) => members.push(process),
            None => kinds.push((kind, vec![process])),
        }
    }
    let has = |members: &[&ProcessSummary], verdict| members.iter().filter(|it| it.verdict == verdict).count();
    if kinds.len() > MOST_ROWS {
        kinds.sort_by_key(|(_, members)| has(members, Verdict::Leak) == 0);
    }
    let row = |((name, role), members): &((String, Role), Vec<&ProcessSummary>)| {
        let count = counted(members.len() as u64, if *role == Role::Worker { "worker" } else { "process" });
        let largest = members.iter().filter_map(|process| process.resident).max().map(Bytes::of);
        let size = largest.map(|size| format!(", {}{size} resident", if members.len() > 1 { "up to " } else { "" }));
        let outcome = match (has(members, Verdict::Leak), has(members, Verdict::Clean)) {
            (0, 0) => "not judged".into(),
            (0, clean) if clean < members.len() => format!("no leak in the {clean} judged"),
            (0, _) => "no leak".into(),
            (leaking, _) if leaking < members.len() => format!("leaks in {leaking}"),
            _ => "leaks".into(),
        };
        [name.clone(), count + &size.unwrap_or_default(), outcome]
    };
    kinds.iter().filter(|_| kinds.len() > 1).take(MOST_ROWS).map(row).collect()
}

/// Its function, or else its script or module, or else its program.
fn name(process: &ProcessSummary) -> String {
    let words = process.command.words();
    let program = words.first().map_or("", |word| file_name(word));
    let arguments = words.iter().skip(1).take_while(|word| program.starts_with("python") && *word != "-c");
    let script = arguments.map(|word| file_name(word)).find(|word| !word.starts_with('-'));
    process.target.as_ref().map_or_else(|| script.unwrap_or(program).to_owned(), |function| format!("{function}()"))
}
