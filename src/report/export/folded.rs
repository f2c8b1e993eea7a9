//! Folded stacks, as flamegraph.pl, inferno and speedscope read them: frames joined by `;`, then the bytes gained.

use std::collections::BTreeMap;

use crate::report::printable;
use crate::report::tracks::{StackGrowth, frame_place};

/// The root frame is the memory. The format has no negative counts, so stacks that shrank are left out.
pub fn render(stacks: &[StackGrowth]) -> String {
    let mut lines: BTreeMap<String, i64> = BTreeMap::new();
    for stack in stacks {
        let frames = stack
            .frames
            .iter()
            .rev()
            .map(|frame| printable(&format!("{} ({})", frame.function, frame_place(frame))).replace(';', ","));
        let path: Vec<_> = [stack.memory.to_string()].into_iter().chain(frames).collect();
        *lines.entry(path.join(";")).or_default() += stack.growth;
    }
    lines.iter().filter(|(_, growth)| **growth > 0).map(|(path, growth)| format!("{path} {growth}\n")).collect()
}
