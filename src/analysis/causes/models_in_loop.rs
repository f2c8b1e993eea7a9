//! Each iteration builds a new Keras model, and TensorFlow keeps parts of every one.

use memcreep_format::{Role, Root};

use super::{Diagnosis, Evidence};

const MAKES_WEIGHTS: [&str; 3] = ["add_weight", "add_variable", "add_slot"];

pub fn diagnose(evidence: &Evidence) -> Option<Diagnosis> {
    let builds = evidence.share(|history| MAKES_WEIGHTS.iter().any(|function| history.stack.calls("keras/", function)));
    let kept_by_user = evidence.pile.is_some_and(|pile| pile.root == Root::User && !pile.stored_at().is_empty());
    if builds < 0.01 || kept_by_user {
        return None;
    }
    let keras3 = evidence.process.packages.get("keras").is_some_and(|version| !version.starts_with("2."));
    let fix = if keras3 {
        "Build and compile the model once, and reuse it by resetting its weights and optimizer state; or train each model in a process of its own. In Keras 3, clear_session() frees only a part."
    } else {
        "Call tf.keras.backend.clear_session() after you finish with each model."
    };
    let explanation =
        format!("A new Keras model is built in every {}, and TensorFlow keeps parts of the old ones.", evidence.unit);
    // In eager mode the remains are spread over many of TensorFlow's tables, and no one of them is the holder.
    let names_holder = evidence.pile_with(Role::Operations).is_some() && !keras3;
    Some(Diagnosis { names_holder, ..Diagnosis::new("models-in-loop", explanation, fix) })
}
