//! Reads the kernel's list of this process's mappings. The `procfs` crate would open it through libc, where a thread can
//! be cancelled.

use std::ops::Range;

/// A line of `/proc/self/maps`, or the first of an entry in `smaps`.
#[derive(Debug, PartialEq)]
pub struct Line<'a> {
    pub range: Range<usize>,
    /// Such as `rw-p`.
    pub access: &'a str,
    pub offset: usize,
    pub path: &'a str,
}

pub fn parse(line: &str) -> Option<Line<'_>> {
    let (mut fields, hex) = (line.splitn(6, ' '), |text| usize::from_str_radix(text, 16).ok());
    let (start, end) = fields.next()?.split_once('-')?;
    let (range, access, offset) = (hex(start)?..hex(end)?, fields.next()?, hex(fields.next()?)?);
    Some(Line { range, access, offset, path: fields.nth(2).unwrap_or_default().trim_start() })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_path_may_have_spaces_or_be_missing() {
        let line = |path| Some(Line { range: 0x1000..0x3000, access: "r-xp", offset: 0xa000, path });
        assert_eq!(parse("1000-3000 r-xp 0000a000 fe:00 77        /my libs/a.so"), line("/my libs/a.so"));
        assert_eq!(parse("1000-3000 r-xp 0000a000 00:00 0"), line(""));
        assert_eq!(parse("Rss:       4 kB"), None);
    }
}
