//! IPython, which keeps the value of every cell that ends in an expression, and the last traceback.

use memcreep_format::Step;

use super::Advice;

pub const PACKAGE: &str = "IPython";

const RESULTS: Advice = Advice {
    explanation: "IPython keeps the value of every cell that ends in an expression, as Out[n] and _n, and the last \
        three as _, __ and ___.",
    cure: "Run %reset -f out to drop them. To keep none, assign the value to a variable or end the cell with a semicolon.",
};
const TRACEBACK: Advice = Advice {
    explanation: "IPython keeps the last traceback for %debug, and with it every local variable of the functions that failed.",
    cure: "Run a cell that raises a trivial error, such as 1/0, to replace it.",
};

/// What to say of a holder that this step leads to, if the step is one of the shell's own names.
pub fn history(step: &Step) -> Option<&'static Advice> {
    match step {
        // A variable of the user's that leads to the shell reaches the same values by the shell's attributes.
        Step::Attribute(name) if ["user_ns_hidden", "output_hist"].contains(&name.as_str()) => Some(&RESULTS),
        Step::Global { module, name } => match (module.as_deref(), name.as_str()) {
            (None, "Out" | "_" | "__" | "___") => Some(&RESULTS),
            (Some("sys"), "last_traceback" | "last_value") => Some(&TRACEBACK),
            _ => None,
        },
        _ => None,
    }
}
