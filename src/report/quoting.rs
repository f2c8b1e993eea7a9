//! Decides how much of the user's source an output shows. Whatever it shows has its secrets masked.

use std::time::UNIX_EPOCH;

use super::secrets;
use crate::analysis::leak::Line;
use crate::report::answer::Report;
use crate::store::Run;
use crate::symbols::frames::Frame;
use crate::symbols::{self, Names};

const GAP: &str = "   ";
const LINES_AROUND: u32 = 2;
const LONGEST_LINE: usize = 4000;
const LARGEST_FILE: u64 = 8 << 20;

#[derive(Clone, Copy)]
pub struct Quoting<'a> {
    pub names: &'a Names,
    pub with_source: bool,
    /// When the job started, in seconds since 1970. A file changed since then is not quoted.
    pub started: f64,
}

impl<'a> Quoting<'a> {
    pub fn new(run: &Run, names: &'a Names, with_source: bool) -> Self {
        let started = run.launches.iter().map(|launch| launch.started).reduce(f64::min).unwrap_or(0.0);
        Self { names, with_source, started }
    }

    pub fn frame(&self, frame: &Frame) -> Option<String> {
        let wanted = self.with_source && frame.user;
        let text = self.names.source(frame.file.as_ref().filter(|_| wanted)?, frame.line?, self.started)?;
        let whole = || {
            let lines = self.neighbours(frame.file.as_ref()?, frame.line?)?;
            lines.into_iter().find(|(at, _)| Some(*at) == frame.line).map(|(_, text)| text.trim().to_owned())
        };
        let is_cut = text.chars().count() >= symbols::LONGEST_LINE;
        is_cut.then(whole).flatten().or(Some(secrets::in_source(&text)))
    }

    /// A line among its neighbours, with their numbers; alone, if the file has changed or is on another machine.
    pub fn excerpt(&self, line: &Line) -> Vec<(u32, String)> {
        let Some((number, source)) = line.line.zip(line.source.as_ref()) else { return Vec::new() };
        let same = |lines: &Vec<(u32, String)>| {
            lines.iter().any(|(at, text)| *at == number && text.trim().starts_with(source.as_str()))
        };
        self.neighbours(&line.file, number).filter(same).unwrap_or_else(|| vec![(number, source.clone())])
    }

    fn neighbours(&self, file: &str, number: u32) -> Option<Vec<(u32, String)>> {
        let metadata = std::fs::metadata(file).ok().filter(|file| file.is_file() && file.len() <= LARGEST_FILE)?;
        let changed = metadata.modified().ok()?.duration_since(UNIX_EPOCH).ok()?.as_secs_f64();
        let content = (changed <= self.started).then(|| std::fs::read_to_string(file).ok())??;
        let near = (1..).zip(content.lines()).filter(|(at, _)| number.abs_diff(*at) <= LINES_AROUND);
        let mut lines: Vec<_> = near.map(|(at, text)| (at, text.replace('\t', "    "))).collect();
        let written = |(_, text): &&(u32, String)| !text.trim().is_empty();
        let kept = lines.iter().find(written)?.0..=lines.iter().rfind(written)?.0;
        lines.retain(|(at, _)| kept.contains(at));
        let indents = lines.iter().filter(written).map(|(_, text)| text.len() - text.trim_start_matches(' ').len());
        let indent = indents.min()?;
        let shown = |text: &str| secrets::in_source(text).chars().skip(indent).take(LONGEST_LINE).collect();
        Some(lines.iter().map(|(at, text)| (*at, shown(text))).collect())
    }

    /// Makes a report fit to pass on.
    pub fn redact(&self, report: &mut Report) {
        report.command = secrets::in_command(&report.command);
        let findings = report.findings.iter_mut();
        let lines = findings.flat_map(|finding| {
            finding.kept_at.iter_mut().chain(&mut finding.allocated_at).chain(&mut finding.phase_at)
        });
        let phases = report.phases.iter_mut().flat_map(|phase| &mut phase.at);
        let peaks = report.peaks.iter_mut();
        let peaks =
            peaks.flat_map(|peak| peak.allocated_at.iter_mut().map(|it| &mut it.line).chain(&mut peak.phase_at));
        lines.chain(phases).chain(peaks).chain(report.markers.iter_mut().flat_map(|markers| &mut markers.at)).for_each(
            |line| {
                redact_line(line, self.with_source);
            },
        );
        for (_, evidence) in report.oom.iter_mut().flat_map(|oom| &mut oom.evidence) {
            if let (words, Some(source)) = split_evidence(evidence) {
                let source = self.with_source.then(|| format!("{GAP}{}", secrets::in_source(source)));
                *evidence = words.to_owned() + &source.unwrap_or_default();
            }
        }
    }
}

/// The post-mortem's evidence may end in a line of source, after its place and a gap: `train.py:8   x = f()`.
pub fn split_evidence(evidence: &str) -> (&str, Option<&str>) {
    let ends_in_place = |words: &str| words.rsplit_once(':').is_some_and(|(_, line)| line.parse::<u32>().is_ok());
    let gap = evidence.match_indices(GAP).find(|(at, _)| ends_in_place(&evidence[..*at]));
    gap.map_or((evidence, None), |(at, _)| (&evidence[..at], Some(&evidence[at + GAP.len()..])))
}

pub fn redact_line(line: &mut Line, with_source: bool) {
    line.source = line.source.as_deref().filter(|_| with_source).map(secrets::in_source);
}
