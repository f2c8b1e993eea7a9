//! Tells from a tensor's stack what it is for.

use crate::knowledge::pytorch;
use crate::store::stack::Stack;

/// What PyTorch was doing when it made a tensor.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Purpose {
    Parameters,
    Gradients,
    OptimizerState,
    Activations,
    Other,
}

impl Purpose {
    pub(super) fn of(stack: &Stack) -> Self {
        match stack.calls(pytorch::FORWARD) {
            false if stack.calls(pytorch::OPTIMIZERS) => Self::OptimizerState,
            _ if stack.calls(pytorch::BACKWARD) => Self::Gradients,
            true => Self::Activations,
            false if stack.calls(pytorch::BUILDING) => Self::Parameters,
            false => Self::Other,
        }
    }
}
