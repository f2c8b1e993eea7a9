//! HTML that is safe by its type: a string becomes markup only by being escaped.

use std::fmt::Display;

use crate::report::printable;

#[derive(Clone, Default)]
pub struct Html(String);

pub fn text(text: impl Display) -> Html {
    let text = printable(&text.to_string()).replace('&', "&amp;");
    Html(text.replace('<', "&lt;").replace('>', "&gt;").replace('"', "&quot;"))
}

/// Markup that is compiled into memcreep.
pub fn fixed(markup: &'static str) -> Html {
    Html(markup.to_owned())
}

/// `opening` is the name of an element, with any attributes: `td class=number`.
pub fn element(opening: &'static str, children: impl IntoIterator<Item = Html>) -> Html {
    let name = opening.split(' ').next().unwrap_or(opening);
    Html(format!("<{opening}>{}</{name}>", Html::from_iter(children).0))
}

/// An element that holds only text.
pub fn leaf(opening: &'static str, content: impl Display) -> Html {
    element(opening, [text(content)])
}

/// A sentence, in which `backticks` mark code. So do the shapes `call()` and `name=value`.
pub fn prose(sentence: &str) -> Html {
    let word = |word: &str| {
        let code = word.trim_end_matches([' ', '.', ',', ';']);
        let is_code = code.ends_with("()") || code.trim_matches('=').contains('=');
        if is_code { [leaf("code", code), text(&word[code.len()..])].into_iter().collect() } else { text(word) }
    };
    if sentence.matches('`').count() % 2 == 1 {
        return text(sentence);
    }
    let part = |(index, part): (usize, &str)| match index % 2 {
        0 => part.split_inclusive(' ').map(word).collect(),
        _ => leaf("code", part),
    };
    sentence.split('`').enumerate().map(part).collect()
}

/// A bar that takes `share` of its parent's width.
pub fn bar(class: &'static str, share: f64) -> Html {
    let percent = if share.is_finite() { share.clamp(0.0, 1.0) * 100.0 } else { 0.0 };
    Html(format!("<span class=\"bar {class}\" style=\"width:{percent:.2}%\"></span>"))
}

/// A small line through points whose coordinates run from 0 to 1.
pub fn sparkline(points: impl Iterator<Item = (f64, f64)>) -> Html {
    let points: String = points.map(|(x, y)| format!("{:.1},{:.1} ", x * 120.0, 22.0 - y * 20.0)).collect();
    Html(format!("<svg class=spark viewBox=\"0 0 120 24\" aria-hidden=true><polyline points=\"{points}\"/></svg>"))
}

/// Data for the page's script. With no `<` in it, nothing can end the element.
pub fn json(value: &impl serde::Serialize) -> serde_json::Result<Html> {
    let json = serde_json::to_string(value)?.replace('<', "\\u003c");
    Ok(element("script id=data type=application/json", [Html(json)]))
}

impl FromIterator<Html> for Html {
    fn from_iter<I: IntoIterator<Item = Html>>(parts: I) -> Self {
        Self(parts.into_iter().map(|part| part.0).collect())
    }
}

impl From<Html> for String {
    fn from(html: Html) -> Self {
        html.0
    }
}
