//! Python without a GIL, whose other threads go on allocating and storing while memcreep looks.

mod common;

use common::{MIB, Scratch, free_threaded_python};
use serde_json::json;

const JOB: &str = "\
import sys, threading, time
from concurrent.futures import ThreadPoolExecutor
results, shared = CONTAINER, {}
def work(part):
    block = MAKE
    STORE
def churn():
    while True:
        shared[len(shared) % 50] = [str(number) for number in range(100)]
        shared.pop(7, None)
threading.Thread(target=churn, daemon=True).start()
with ThreadPoolExecutor(4) as pool:
    for epoch in range(10):
        list(pool.map(work, range(8 * epoch, 8 * epoch + 8)))
assert not sys._is_gil_enabled()
";

#[test]
fn large_and_small_blocks_from_four_threads_get_their_lines_and_holder() {
    let python = free_threaded_python();
    for [container, make, store] in [
        ["[]", "bytearray(b'x') * (1 << 19)", "results.append(block)"],
        ["{}", "[bytes(440) for _ in range(1065)]", "results[part] = block"],
    ] {
        let scratch = Scratch::new();
        scratch.write("job.py", JOB.replace("CONTAINER", container).replace("MAKE", make).replace("STORE", store));
        let report = scratch.watch("run", &[python.to_str().unwrap(), "job.py"]);
        let finding = &report["findings"][0];
        let lines = [&finding["phase_at"], &finding["allocated_at"][0], &finding["kept_at"]].map(|line| &line["line"]);
        assert_eq!(json!([lines, finding["kept_at"]["observed"]]), json!([[13, 5, 6], true]), "{report}");
        assert!(finding["held_by"].as_str().unwrap().starts_with("results[*]"), "{finding}");
        assert!(finding["bytes_per_iteration"].as_u64().unwrap().abs_diff(4 * MIB) < 2 * MIB, "{finding}");
        assert_eq!(report["findings"].as_array().unwrap().len(), 1, "{report}");
    }
}
