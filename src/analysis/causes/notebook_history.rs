//! IPython keeps the value of every cell that ends in an expression, and the last traceback.

use super::{Diagnosis, Evidence};

pub fn diagnose(evidence: &Evidence) -> Option<Diagnosis> {
    // These roots are the shell's own names. The ones that a user chose have the line that stores into them.
    let in_shell = evidence.process.packages.contains_key("IPython");
    let pile = evidence.pile.filter(|pile| in_shell && pile.stored_at().is_empty())?;
    // A variable of the user's that leads to the shell reaches the same values by the shell's attributes.
    let through_shell = pile.path.iter().any(|step| [".user_ns_hidden", ".output_hist"].contains(&step.step.as_str()));
    let (explanation, fix) = match if through_shell { "Out" } else { pile.path.first()?.step.as_str() } {
        "Out" | "_" | "__" | "___" => (
            "IPython keeps the value of every cell that ends in an expression, as Out[n] and _n, and the last three as _, __ and ___.",
            "Run %reset -f out to drop them. To keep none, assign the value to a variable or end the cell with a semicolon.",
        ),
        "sys.last_traceback" | "sys.last_value" => (
            "IPython keeps the last traceback for %debug, and with it every local variable of the functions that failed.",
            "Run a cell that raises a trivial error, such as 1/0, to replace it.",
        ),
        _ => return None,
    };
    Some(Diagnosis::new("notebook-history", explanation, fix))
}
