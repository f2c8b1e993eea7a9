//! Sizes, counts and times, as people type and read them.

use std::fmt;
use std::str::FromStr;

pub const KIB: f64 = 1024.0;
pub const MIB: f64 = 1024.0 * KIB;

/// A number of bytes. Estimates and rates make it fractional, and differences negative.
#[derive(Clone, Copy, Debug, Default, PartialEq, PartialOrd)]
pub struct Bytes(pub f64);

impl Bytes {
    pub fn of(bytes: u64) -> Self {
        Self(bytes as f64)
    }
}

/// With `{:+}`, growth gets a plus sign.
impl fmt::Display for Bytes {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (mut size, mut unit) = (self.0.abs(), "B");
        for larger in ["KiB", "MiB", "GiB", "TiB"] {
            if size >= 999.5 {
                (size, unit) = (size / KIB, larger);
            }
        }
        let decimals = usize::from(unit != "B" && size < 9.95);
        let sign = match self.0 {
            ..=-0.5 => "-",
            0.5.. if f.sign_plus() => "+",
            _ => "",
        };
        f.pad(&format!("{sign}{size:.decimals$} {unit}"))
    }
}

/// `kB`, `MB` and `GB` are decimal. `KiB`, `MiB` and `GiB` are binary, and so is a bare `k`, `m` or `g`, as in Docker.
impl FromStr for Bytes {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let trimmed = text.trim();
        let (number, unit) = trimmed.split_at(trimmed.find(char::is_alphabetic).unwrap_or(trimmed.len()));
        if number.contains(',') {
            return Err(format!("the comma in {text:?} is ambiguous: write 1.5MiB or 1500KiB"));
        }
        let unit = unit.to_ascii_lowercase();
        let power =
            |prefix: &str| ["k", "m", "g", "t"].iter().position(|known| *known == prefix).map(|index| index as i32 + 1);
        let scale = match unit.as_str() {
            "" | "b" | "byte" | "bytes" => Some(1.0),
            _ => match unit.strip_suffix('b').filter(|prefix| !prefix.ends_with('i')) {
                Some(prefix) => power(prefix).map(|power| 1000f64.powi(power)),
                None => power(unit.strip_suffix("ib").or(unit.strip_suffix('i')).unwrap_or(&unit))
                    .map(|power| KIB.powi(power)),
            },
        };
        let number = number.trim().replace('_', "").parse::<f64>().ok().filter(|number| *number >= 0.0);
        if scale == Some(1.0) && number.is_some_and(|number| number.fract() != 0.0 || trimmed.contains(".000")) {
            return Err(format!("{text:?} is ambiguous as a number of bytes: give it a unit, such as 1.5MiB"));
        }
        let size = number.zip(scale).map(|(number, scale)| Self(number * scale));
        size.ok_or_else(|| format!("{text:?} is not a size: write a number and a unit, such as 512KiB or 1.5MB"))
    }
}

/// `1234567` as `1,234,567`.
pub fn grouped(number: u64) -> String {
    let digits = number.to_string();
    let groups: Vec<_> = digits.as_bytes().rchunks(3).rev().map(String::from_utf8_lossy).collect();
    groups.join(",")
}

/// A forecast, to two significant digits.
pub fn roughly(number: f64) -> u64 {
    let step = 10f64.powi((number.max(1.0).log10().floor() as i32 - 1).max(0));
    ((number / step).round() * step) as u64
}

/// `3 epochs`, `1 epoch`.
pub fn counted(count: u64, noun: &str) -> String {
    format!("{} {}", grouped(count), if count == 1 { noun.into() } else { plural(noun) })
}

/// `epochs`, `processes`, `calls of predict_step`.
pub fn plural(noun: &str) -> String {
    let (head, rest) = noun.split_at(noun.find(" of ").unwrap_or(noun.len()));
    format!("{head}{}{rest}", if head.ends_with('s') { "es" } else { "s" })
}

pub fn duration(seconds: f64) -> String {
    match seconds {
        ..100.0 => format!("{:.0} s", seconds.max(1.0)),
        ..6000.0 => format!("{:.0} min", seconds / 60.0),
        ..172_800.0 => format!("{:.0} h", seconds / 3600.0),
        _ => counted(roughly(seconds / 86_400.0), "day"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes_are_read_as_people_type_them() {
        let cases = [
            ("1MiB", MIB),
            ("1 MB", 1e6),
            ("1.5m", 1.5 * MIB),
            ("512k", 512.0 * KIB),
            ("0", 0.0),
            (" 2Gi ", 2048.0 * MIB),
        ];
        for (text, bytes) in cases {
            assert_eq!(text.parse(), Ok(Bytes(bytes)), "{text}");
        }
        for text in ["", "MB", "-1k", "1,5m", "1 parsec", "nan", "1e3", "1.5", "1.000", "1mbb"] {
            assert!(text.parse::<Bytes>().unwrap_err().contains(&format!("{text:?}")), "{text}");
        }
    }

    #[test]
    fn numbers_are_short() {
        assert_eq!(
            format!("{} {:+} {:+}", Bytes(8.0 * MIB), Bytes(1023.0), Bytes(-612.0 * MIB)),
            "8.0 MiB +1.0 KiB -612 MiB"
        );
        assert_eq!(counted(roughly(9949.0), "epoch"), "9,900 epochs");
        assert_eq!([duration(21_600.0), duration(0.2)], ["6 h", "1 s"]);
    }
}
