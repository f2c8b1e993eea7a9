//! Draws the live view. It fits 80 by 24, and in less room gives up the charts first.

use ratatui::Frame;
use ratatui::layout::{Constraint, Layout, Rect};
use ratatui::style::{Color, Style};
use ratatui::symbols::Marker;
use ratatui::text::{Line, Span};
use ratatui::widgets::{Axis, Chart, Dataset, GraphType, Paragraph};

use super::{Gauge, Snapshot, Watched};
use crate::report::answer::Verdict;
use crate::report::{Page, printable, text};
use crate::units::{Bytes, duration, grouped};

const CHART_WIDTH: u16 = 38;
const CHART_HEIGHT: u16 = 7;
const ALLOCATED: Color = Color::Cyan;
const FOOTPRINT: Color = Color::Magenta;

pub struct Screen<'a> {
    pub name: &'a str,
    pub snapshot: &'a Snapshot,
    /// An index into the snapshot's processes.
    pub process: usize,
    /// Why the snapshot is out of date.
    pub trouble: Option<&'a str>,
    pub coloured: bool,
}

impl Screen<'_> {
    pub fn draw(&self, frame: &mut Frame) {
        let area = frame.area();
        let process = self.snapshot.processes.get(self.process);
        let (top, bottom) = (self.header(process, area.width), self.growing(process, area));
        let rows = [
            Constraint::Length(top.len() as u16),
            Constraint::Fill(1),
            Constraint::Length(bottom.len() as u16),
            Constraint::Length(1),
        ];
        let [top_area, charts, bottom_area, keys] = Layout::vertical(rows).areas(area);
        frame.render_widget(Paragraph::new(top), top_area);
        process.into_iter().for_each(|process| self.gauges(frame, charts, process));
        frame.render_widget(Paragraph::new(bottom), bottom_area);
        let choice = if self.snapshot.processes.len() > 1 { "←/→ process   " } else { "" };
        frame.render_widget(Line::styled(format!("{choice}q quit"), Style::new().dim()), keys);
    }

    fn header(&self, process: Option<&Watched>, width: u16) -> Vec<Line<'static>> {
        let snapshot = self.snapshot;
        let age = process.and_then(|process| process.dumped?.elapsed().ok());
        let age = age.map(|age| format!("last dump {} ago", duration(age.as_secs_f64())));
        let state = self.trouble.map(str::to_owned).or(snapshot.ending()).or(age);
        let state = state.unwrap_or("waiting for the first dump".into());
        let colour = match snapshot.report.verdict {
            Verdict::Clean if snapshot.report.post_mortem().is_none() => Color::Green,
            Verdict::Inconclusive if snapshot.report.post_mortem().is_none() => Color::Yellow,
            _ => Color::Red,
        };
        let mut lines = vec![line(&format!("memcreep watch {}   {state}", self.name), Style::new().dim())];
        lines.extend(wrapped("", &snapshot.verdict(), width, self.style(colour).bold()));
        lines.extend(process.map(|process| {
            let count = snapshot.processes.len();
            let among = if count > 1 { format!("   ({} of {count})", self.process + 1) } else { String::new() };
            line(&format!("{}, {}{among}", process.label, process.position()), Style::new())
        }));
        lines.extend(snapshot.history().iter().map(|text| line(text, Style::new().dim())));
        lines
    }

    fn growing(&self, process: Option<&Watched>, area: Rect) -> Vec<Line<'static>> {
        let Some(process) = process else { return Vec::new() };
        let report = &self.snapshot.report;
        let fix =
            report.post_mortem().map(|story| &story.fix).or(report.findings.first().and_then(|one| one.fix.as_ref()));
        let fix = fix.map(|fix| wrapped("Fix: ", fix, area.width, self.style(Color::Green))).unwrap_or_default();
        let title = if process.growing.is_empty() { "No single line has grown much." } else { "Growing" };
        let mut lines = vec![line(title, Style::new().bold())];
        let room = usize::from(area.height * 2 / 5).saturating_sub(fix.len());
        let mut told = None;
        for growing in &process.growing {
            let holder = growing.holder.as_ref().filter(|holder| told.replace(*holder) != Some(*holder));
            let holder = holder.map(|holder| wrapped("    ", holder, area.width, self.style(Color::Yellow)));
            if lines.len() > 1 && lines.len() + 1 + holder.as_ref().map_or(0, Vec::len) > room {
                break;
            }
            lines.push(line(&growing.describe(&process.unit), Style::new()));
            lines.extend(holder.unwrap_or_default());
        }
        lines.extend(fix);
        lines
    }

    fn gauges(&self, frame: &mut Frame, area: Rect, process: &Watched) {
        let columns = process.gauges.len().min((area.width / CHART_WIDTH).into()).max(1);
        let rows = process.gauges.len().div_ceil(columns);
        if usize::from(area.height) < rows * usize::from(CHART_HEIGHT) || process.axis.len() < 2 {
            let brief = |gauge: &Gauge| {
                let sizes: Vec<_> = gauge.allocated.iter().map(|size| *size as u64).collect();
                Line::from(format!(
                    "{:<7} {}  {}",
                    gauge.memory,
                    text::sparkline(&process.axis, &sizes),
                    gauge.reading()
                ))
            };
            return frame.render_widget(Paragraph::new(process.gauges.iter().map(brief).collect::<Vec<_>>()), area);
        }
        let rows = Layout::vertical(vec![Constraint::Fill(1); rows]).split(area);
        let cells = rows
            .iter()
            .flat_map(|row| Layout::horizontal(vec![Constraint::Fill(1); columns]).spacing(2).split(*row).to_vec());
        cells.zip(&process.gauges).for_each(|(cell, gauge)| self.chart(frame, cell, gauge, &process.axis));
    }

    /// The two lines differ in shape as well as in colour.
    fn chart(&self, frame: &mut Frame, area: Rect, gauge: &Gauge, axis: &[f64]) {
        let [title, body] = Layout::vertical([Constraint::Length(2), Constraint::Fill(1)]).areas(area);
        let footprint = gauge.footprint.iter().map(|(name, sizes)| (*name, sizes, FOOTPRINT, Marker::Braille, '⠒'));
        let series: Vec<_> = footprint.chain([("allocated", &gauge.allocated, ALLOCATED, Marker::Dot, '•')]).collect();
        let key = series.iter().rev().map(|(name, sizes, colour, _, sign)| {
            Span::styled(format!("{sign} {name} {} ", Bytes(sizes[sizes.len() - 1])), self.style(*colour))
        });
        let mut key: Vec<_> = key.collect();
        let limit = gauge.limit.map(|limit| format!(" of {}", Bytes::of(limit))).unwrap_or_default();
        let name = Span::styled(format!("{}{limit}  ", gauge.memory), Style::new().bold());
        let indent = Span::raw(" ".repeat(name.width()));
        let second = Line::from([indent].into_iter().chain(key.split_off(1)).collect::<Vec<_>>());
        frame.render_widget(Paragraph::new(vec![Line::from([vec![name], key].concat()), second]), title);

        let points: Vec<Vec<_>> =
            series.iter().map(|(_, sizes, ..)| axis.iter().copied().zip(sizes.iter().copied()).collect()).collect();
        let datasets = series.iter().zip(&points).map(|((.., colour, marker, _), points)| {
            Dataset::default().data(points).marker(*marker).graph_type(GraphType::Line).style(self.style(*colour))
        });
        let high = points.iter().flatten().map(|(_, size)| *size).fold(1.0, f64::max);
        let span = [axis[0], axis[axis.len() - 1]];
        let dim = Style::new().dim();
        let chart = Chart::new(datasets.collect())
            .x_axis(Axis::default().bounds(span).labels(span.map(|x| grouped(x as u64))).style(dim))
            .y_axis(Axis::default().bounds([0.0, high]).labels(["0".into(), Bytes(high).to_string()]).style(dim));
        frame.render_widget(chart, body);
    }

    fn style(&self, colour: Color) -> Style {
        if self.coloured { Style::new().fg(colour) } else { Style::new() }
    }
}

fn line(text: &str, style: Style) -> Line<'static> {
    Line::styled(printable(text).into_owned(), style)
}

fn wrapped(lead: &str, text: &str, width: u16, style: Style) -> Vec<Line<'static>> {
    let mut page = Page::default();
    page.wrapped_at(width.into(), lead, text.trim_end());
    page.into_text().lines().map(|text| line(text, style)).collect()
}
