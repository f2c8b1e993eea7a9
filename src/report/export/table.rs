//! CSV for a spreadsheet. No cell is one that it would run as a formula.

use std::collections::HashMap;

use anyhow::Result;

use crate::report::answer::Report;
use crate::report::printable;
use crate::report::quoting::Quoting;
use crate::report::tracks::{self, Track};

/// One row for each line of code, in each memory of each process. The largest growth is first.
pub fn lines(tracks: &[Track], report: &Report, quoting: Quoting) -> Result<Vec<u8>> {
    let mut rows = Vec::new();
    for track in tracks {
        let mut sums: HashMap<_, (f64, f64)> = HashMap::new();
        for site in track.sites() {
            let sum = sums.entry((site.memory, tracks::origin(&site.stack, quoting.names))).or_default();
            *sum = (sum.0 + tracks::live(site), sum.1 + track.growth(site));
        }
        let axis = track.timeline.axis();
        let span = track.baseline().map(|from| axis[axis.len() - 1] - axis[from]).filter(|span| *span > 0.0);
        for ((memory, frame), (live, growth)) in sums.into_iter().filter(|(_, sum)| *sum != (0.0, 0.0)) {
            let cells = [
                memory.to_string(),
                text(frame.file.as_deref().or(frame.module.as_deref()).unwrap_or_default()),
                optional(frame.line),
                text(&frame.function),
                text(&quoting.frame(&frame).unwrap_or_default()),
                live.to_string(),
                growth.to_string(),
                optional(span.map(|span| (growth / span).round() as i64)),
                text(track.unit(report)),
            ];
            rows.push((std::cmp::Reverse(growth as i64), [&process(track)[..], &cells].concat()));
        }
    }
    rows.sort();
    let header = "memory,file,line,function,source,live_bytes,growth_bytes,bytes_per_iteration,unit";
    write(header, rows.into_iter().map(|(_, row)| row))
}

/// One row for each marker, in each memory of each process.
pub fn timeline(tracks: &[Track]) -> Result<Vec<u8>> {
    let mut rows = Vec::new();
    for (track, memory) in tracks.iter().flat_map(|track| track.memories().into_iter().map(move |one| (track, one))) {
        let (live, footprint) = (track.timeline.live(memory), track.footprint(memory));
        for (index, point) in track.timeline.points.iter().enumerate() {
            let cells = [
                memory.to_string(),
                point.iteration.to_string(),
                format!("{:.3}", point.seconds),
                live[index].to_string(),
                optional(footprint.as_ref().map(|(_, bytes)| bytes[index])),
                optional(track.timeline.limit(memory)),
            ];
            rows.push([&process(track)[..], &cells].concat());
        }
    }
    write("memory,iteration,seconds,live_bytes,footprint_bytes,limit_bytes", rows.into_iter())
}

fn write(header: &str, mut rows: impl Iterator<Item = Vec<String>>) -> Result<Vec<u8>> {
    let mut writer = csv::Writer::from_writer(Vec::new());
    writer.write_record(["rank", "pid", "role"].into_iter().chain(header.split(',')))?;
    rows.try_for_each(|row| writer.write_record(row))?;
    Ok(writer.into_inner()?)
}

fn process(track: &Track) -> [String; 3] {
    let role = if track.is_worker() { "worker" } else { "main" };
    [optional(track.process.rank), track.process.pid.to_string(), role.to_owned()]
}

fn optional(number: Option<impl ToString>) -> String {
    number.map(|number| number.to_string()).unwrap_or_default()
}

/// An apostrophe makes a cell text. Where `;` is the separator, a spreadsheet starts a cell after each one too.
fn text(cell: &str) -> String {
    let disarmed = |part: &str| {
        let runs = part.trim_start_matches([' ', '"']).starts_with(['=', '+', '-', '@', '＝', '＋', '－', '＠']);
        if runs { format!("'{part}") } else { part.to_owned() }
    };
    printable(cell).split(';').map(disarmed).collect::<Vec<_>>().join(";")
}
