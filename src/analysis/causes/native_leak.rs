//! Native code allocates, and nothing frees.

use memcreep_format::{Kind, Memory, Root};

use super::{Diagnosis, Evidence};

pub fn diagnose(evidence: &Evidence) -> Option<Diagnosis> {
    if evidence.pile.is_some_and(|pile| pile.root == Root::Native) {
        return Some(Diagnosis::new(
            "native-leak",
            "No Python variable reaches these objects. Native code holds references to them, or forgot to drop some.",
            "Look for the extension that these objects are passed to, and for the call that frees what it keeps.",
        ));
    }
    let in_python = evidence.process.python.is_some();
    let searched = !in_python || evidence.search.is_some_and(|search| search.thorough);
    let native = evidence.share(|history| match history.kind {
        // Whether a host tensor comes from a pool or from malloc depends on the processor.
        Kind::Tensor => history.memory == Memory::Host,
        kind => matches!(kind, Kind::Heap | Kind::Mapping | Kind::Direct),
    });
    if !searched || native < 0.8 {
        return None;
    }
    let release = match evidence.memory {
        Memory::Cuda(_) => "cudaFree",
        Memory::Pinned => "cudaFreeHost",
        _ if evidence.share(|history| history.kind == Kind::Mapping) > 0.5 => "munmap",
        _ => "free or delete",
    };
    let explanation = if in_python {
        "Native code allocates these blocks, and no Python object owns them."
    } else {
        "These blocks are allocated and not released."
    };
    Some(Diagnosis::new(
        "native-leak",
        explanation,
        format!("Free each block once it is no longer needed, with {release} or the library's own function for it."),
    ))
}
