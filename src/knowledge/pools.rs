//! Pools of processes, which end their idle workers by a signal.

use super::Function;

/// What a worker runs its tasks under. An empty name stands for any function of the file.
pub const WORKERS: &[Function] = &[
    ("/multiprocessing/pool.py", "worker"),
    ("/multiprocess/pool.py", "worker"),
    ("/billiard/pool.py", ""),
    ("/concurrent/futures/process.py", "_process_worker"),
    ("/loky/", "_process_worker"),
    ("-packages/distributed/", ""),
    ("-packages/ray/", ""),
];

/// Words in the command of a process that may be such a worker, for when its stack is not known.
pub const COMMANDS: &[&str] = &["multiprocessing", "loky", "/ray/_private/workers/"];
