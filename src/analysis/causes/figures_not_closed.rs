//! pyplot keeps every figure until it is closed.

use memcreep_format::{Role, Root};

use super::{Diagnosis, Evidence};

pub fn diagnose(evidence: &Evidence) -> Option<Diagnosis> {
    evidence.pile_with(Role::Figure).filter(|pile| pile.root == Root::Library).map(|_| {
        Diagnosis::new(
            "figures-not-closed",
            "pyplot keeps every figure that it makes until the figure is closed.",
            "Call plt.close(fig) once the figure is saved or logged.",
        )
    })
}
