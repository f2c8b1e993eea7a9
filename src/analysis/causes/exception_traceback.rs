//! A kept exception holds every local variable of the functions that it passed through.

use memcreep_format::Role;

use super::{Diagnosis, Evidence};

pub fn diagnose(evidence: &Evidence) -> Option<Diagnosis> {
    evidence.pile_with(Role::Exception).map(|_| {
        Diagnosis::new(
            "exception-traceback",
            "Each kept exception has a traceback, which holds every local variable of the functions that it passed through.",
            "Keep text, such as str(error) or traceback.format_exc(), in place of the exception or its traceback.",
        )
    })
}
