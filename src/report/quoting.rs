//! Decides how much of the user's source an output shows.

use crate::report::answer::Report;
use crate::store::Run;
use crate::symbols::frames::Frame;
use crate::symbols::{LONGEST_LINE, Line, Names};

const GAP: &str = "   ";
const LINES_AROUND: u32 = 2;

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
        Some(text.shown().to_owned())
    }

    /// A line among its neighbours, with their numbers; alone, if the file has changed or is on another machine.
    pub fn excerpt(&self, line: &Line) -> Vec<(u32, String)> {
        let Some((number, source)) = line.line.zip(line.source.as_ref()) else { return Vec::new() };
        let same = |lines: &Vec<(u32, String)>| {
            lines.iter().any(|(at, text)| *at == number && text.trim().starts_with(source.shown()))
        };
        self.neighbours(&line.file, number).filter(same).unwrap_or_else(|| vec![(number, source.shown().to_owned())])
    }

    fn neighbours(&self, file: &str, number: u32) -> Option<Vec<(u32, String)>> {
        let near = number.saturating_sub(LINES_AROUND)..=number.saturating_add(LINES_AROUND);
        let near = self.names.listing(file, near, self.started)?;
        let mut lines: Vec<_> = near.into_iter().map(|(at, text)| (at, text.replace('\t', "    "))).collect();
        let written = |(_, text): &&(u32, String)| !text.trim().is_empty();
        let kept = lines.iter().find(written)?.0..=lines.iter().rfind(written)?.0;
        lines.retain(|(at, _)| kept.contains(at));
        let indents = lines.iter().filter(written).map(|(_, text)| text.len() - text.trim_start_matches(' ').len());
        let indent = indents.min()?;
        let shown = |text: &str| text.chars().skip(indent).take(LONGEST_LINE).collect();
        Some(lines.iter().map(|(at, text)| (*at, shown(text))).collect())
    }

    /// Takes the source out of a report, if it is not to be shown.
    pub fn redact(&self, report: &mut Report) {
        if self.with_source {
            return;
        }
        let holdings = report.moments.iter_mut().flat_map(|moment| &mut moment.holders);
        let cures = report.findings.iter_mut().map(|it| &mut it.cure).chain(holdings.map(|it| &mut it.cure));
        cures.for_each(|cure| *cure = Default::default());
        let findings = report.findings.iter_mut();
        let lines = findings.flat_map(|finding| {
            let inside = finding.made_at.iter_mut().chain(&mut finding.stored_at).chain(&mut finding.called_at);
            finding.kept_at.iter_mut().chain(&mut finding.allocated_at).chain(&mut finding.phase_at).chain(inside)
        });
        let phases = report.phases.iter_mut().flat_map(|phase| &mut phase.at);
        let peaks = report.peaks.iter_mut();
        let peaks =
            peaks.flat_map(|peak| peak.allocated_at.iter_mut().map(|it| &mut it.line).chain(&mut peak.phase_at));
        let markers = report.markers.iter_mut().flat_map(|markers| &mut markers.at);
        lines.chain(phases).chain(peaks).chain(markers).for_each(|line| line.source = None);
        let stories = report.oom.iter_mut().map(|oom| &mut oom.story).chain(&mut report.cut_short);
        for (_, evidence) in stories.flat_map(|story| &mut story.evidence) {
            evidence.truncate(split_evidence(evidence).0.len());
        }
    }
}

/// The post-mortem's evidence may end in a line of source, after its place and a gap: `train.py:8   x = f()`.
pub fn split_evidence(evidence: &str) -> (&str, Option<&str>) {
    let ends_in_place = |words: &str| words.rsplit_once(':').is_some_and(|(_, line)| line.parse::<u32>().is_ok());
    let gap = evidence.match_indices(GAP).find(|(at, _)| ends_in_place(&evidence[..*at]));
    gap.map_or((evidence, None), |(at, _)| (&evidence[..at], Some(&evidence[at + GAP.len()..])))
}
