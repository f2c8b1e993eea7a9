//! The report as one page that works offline. The answer is plain HTML; scripts add only the parts to explore.

mod answer;
mod comparison;
mod data;
mod holders;
mod markup;
mod tables;

pub use comparison::{Side, diff};
use markup::{Html, element, fixed, leaf};

use super::quoting::Quoting;
use super::tracks::{self, Track};
use super::wording;
use crate::report::answer::Report;

/// The policy lets the page load nothing, and so send nothing.
const HEAD: &str = r#"<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy"
  content="default-src 'none'; script-src 'unsafe-inline'; style-src 'unsafe-inline'; base-uri 'none'">
"#;
const STYLES: [&str; 2] = [include_str!("../../../vendor/uplot/uPlot.min.css"), include_str!("assets/page.css")];
const SCRIPTS: [&str; 8] = [
    concat!(
        "/* uPlot\n",
        include_str!("../../../vendor/uplot/LICENSE"),
        "*/\n",
        include_str!("../../../vendor/uplot/uPlot.iife.min.js")
    ),
    include_str!("assets/common.js"),
    include_str!("assets/chart.js"),
    include_str!("assets/overview.js"),
    include_str!("assets/together.js"),
    include_str!("assets/flame.js"),
    include_str!("assets/tables.js"),
    include_str!("assets/page.js"),
];

pub fn report(report: &Report, tracks: &[Track], quoting: Quoting) -> serde_json::Result<String> {
    let data = data::of_run(report, tracks, tracks::lead(tracks, report), quoting);
    let below = [
        holders::render(report),
        tables::peaks(report),
        tables::accounting(report),
        tables::ranks(report),
        tables::about(report),
    ];
    page(&wording::title(report), answer::render(report, tracks, quoting), below.into_iter().collect(), &data)
}

fn page(title: &str, answer: Html, below: Html, data: &data::Data) -> serde_json::Result<String> {
    let head = [fixed(HEAD), leaf("title", format!("memcreep: {title}")), element("style", STYLES.map(fixed))];
    let main = element("main", [answer, fixed(include_str!("assets/explorer.html")), below]);
    let banner = fixed("<header><b>memcreep</b><button id=theme hidden></button></header>");
    let scripts = SCRIPTS.into_iter().map(|script| element("script", [fixed(script)]));
    let body = [banner, main, markup::json(data)?].into_iter().chain(scripts);
    let document = element("html lang=en", [element("head", head), element("body", body)]);
    Ok(format!("<!doctype html>\n{}\n", String::from(document)))
}
