//! Recognises a validation pass that ran out of memory because autograd was recording it.

use super::{Case, Purpose};
use crate::analysis::thresholds::{SUBSTANTIAL, part};
use crate::knowledge::pytorch::{BACKWARD_CALLS, EVAL_CALL, TRAINING_CALLS};
use crate::store::stack::PythonFrame;
use crate::symbols::SourceLine;

const WORDS: [&str; 9] = ["val", "valid", "validate", "validation", "eval", "evaluate", "test", "predict", "inference"];
/// How far the source is read on each side of a line.
const REACH: u32 = 30;

/// The activations of the failing pass, if it is such a pass and they are a large part of what is live.
pub(super) fn kept_graph(case: &Case) -> Option<u64> {
    let stack = &case.asker()?.stack;
    (case.failure.autograd == Some(true) && Purpose::of(stack) == Purpose::Activations).then_some(())?;
    let frames: Vec<_> = stack.python().filter(|frame| frame.is_users).collect();
    let entry = frames.iter().position(|frame| is_named_for_it(frame.function) || follows_eval(case, frame))?;
    if frames[..=entry].iter().any(|frame| leads_to_backward(case, frame)) {
        return None;
    }
    let is_in_pass = |frame: PythonFrame| frame.place() == frames[entry].place();
    let in_pass = case.state.live.iter().filter(|held| held.stack.python().any(is_in_pass));
    let bytes: u64 = in_pass.map(|held| held.bytes).sum();
    (bytes >= part(SUBSTANTIAL, case.state.taken())).then_some(bytes)
}

fn is_named_for_it(function: &str) -> bool {
    !function.contains("train")
        && !function.starts_with("test_")
        && function.split('_').any(|word| WORDS.contains(&word))
}

fn follows_eval(case: &Case, frame: &PythonFrame) -> bool {
    let above = source(case, frame, (frame.line.saturating_sub(REACH).max(1)..frame.line).rev());
    let mut modes = above.filter(|line| TRAINING_CALLS.iter().chain(&[EVAL_CALL]).any(|call| line.contains(call)));
    modes.next().is_some_and(|line| line.contains(EVAL_CALL))
}

fn leads_to_backward(case: &Case, frame: &PythonFrame) -> bool {
    let mut below = source(case, frame, frame.line..frame.line.saturating_add(REACH));
    below.any(|line| BACKWARD_CALLS.iter().any(|call| line.contains(call)))
}

/// Those lines of a frame's file, up to the edge of its function.
fn source(case: &Case, frame: &PythonFrame, lines: impl Iterator<Item = u32>) -> impl Iterator<Item = SourceLine> {
    let texts = lines.map_while(|line| case.job.names.source(frame.file, line, case.state.process.began()));
    texts.take_while(|text| !text.shown().starts_with("def "))
}
