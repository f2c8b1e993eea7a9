//! The job needs more at once than there is.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use super::{Case, Diagnosis, limit, validation};
use crate::store::stack::Stack;
use crate::units::Bytes;

/// What PyTorch was doing when it made a tensor.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Purpose {
    Parameters,
    Gradients,
    OptimizerState,
    Activations,
    Other,
}

impl Purpose {
    pub fn of(stack: &Stack) -> Self {
        let in_module = |function| stack.calls("/torch/nn/modules/", function);
        if stack.python().any(|frame| frame.file.contains("/torch/optim/")) && !in_module("_call_impl") {
            Self::OptimizerState
        } else if stack.calls("/torch/autograd/", "backward") || stack.calls("/torch/autograd/", "grad") {
            Self::Gradients
        } else if in_module("_call_impl") {
            Self::Activations
        } else if in_module("_apply") || in_module("__init__") {
            Self::Parameters
        } else {
            Self::Other
        }
    }

    fn name(self) -> &'static str {
        match self {
            Self::Parameters => "parameters",
            Self::Gradients => "gradients",
            Self::OptimizerState => "optimizer state",
            Self::Activations => "activations",
            Self::Other => "other",
        }
    }
}

pub(super) fn diagnose(case: &Case) -> Diagnosis {
    let mut sums: BTreeMap<Purpose, u64> = BTreeMap::new();
    for held in case.state.live.iter().filter(|held| held.bytes > 0) {
        *sums.entry(Purpose::of(&held.stack)).or_default() += held.bytes;
    }
    let mut parts: Vec<_> = sums.into_iter().collect();
    parts.sort_by_key(|(_, bytes)| Reverse(*bytes));
    let split: Vec<_> =
        parts.iter().map(|(purpose, bytes)| format!("{} {}", Bytes::of(*bytes), purpose.name())).collect();
    let split =
        parts.iter().any(|(purpose, _)| *purpose != Purpose::Other).then(|| ("made of".into(), split.join(", ")));
    let (explanation, fix) = explain(case, &parts);
    Diagnosis {
        cause: "peak",
        explanation,
        evidence: split.into_iter().chain(case.live_lines()).collect(),
        fix: fix.into(),
    }
}

fn explain(case: &Case, parts: &[(Purpose, u64)]) -> (String, &'static str) {
    let (live, requested) = (case.state.device.allocated + case.state.device.direct, case.failure.requested);
    let need = format!("{} was live, and {} more was asked for.", Bytes::of(live), Bytes::of(requested));
    if requested > case.capacity() && case.books.capacity.is_some() {
        return (
            "This one request is larger than the whole card.".into(),
            "Check the shapes on this line, or do its work in pieces.",
        );
    }
    if let Some(bytes) = validation::kept_graph(case) {
        let explanation = format!(
            "What looks like a validation pass runs with autograd on, so its graph keeps {} of activations. {need}",
            Bytes::of(bytes)
        );
        return (explanation, "Run it under torch.no_grad(); model.eval() alone does not turn autograd off.");
    }
    if let Some((name, fix)) = limit::describe(case) {
        return (format!("The job needs more at once than {name} may take. {need}"), fix);
    }
    let of_model = |purpose: &Purpose| !matches!(purpose, Purpose::Activations | Purpose::Other);
    let model: u64 = parts.iter().filter(|(purpose, _)| of_model(purpose)).map(|(_, bytes)| bytes).sum();
    let fix = match parts.first() {
        _ if case.books.overhead.is_some_and(|overhead| overhead > case.capacity() / 2) => {
            "Most of the card went to CUDA's context or to a process that has since gone. Check nvidia-smi while the \
             job runs, or use a larger card."
        }
        _ if model > live / 3 * 2 => {
            "The model's own state takes most of it, so a smaller batch helps little. Use 16-bit weights, an optimizer \
             with less state, or shard the model over several cards."
        }
        Some((Purpose::Activations, _)) => {
            "Use a smaller batch with gradient accumulation, mixed precision, or activation checkpointing."
        }
        _ => "Use a smaller batch, or release what the largest lines hold before this one runs.",
    };
    (format!("The job needs more at once than the card can give it. {need}"), fix)
}
