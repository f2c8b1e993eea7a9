//! Pools of processes, which end their idle workers by a signal, and pools of threads.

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

/// What calls the function that a new process was given, and the function that a pool of threads was.
pub const PROCESS_STARTERS: &[Function] =
    &[("/multiprocessing/process.py", "run"), ("/multiprocess/process.py", "run")];
pub const TASK_RUNNERS: &[Function] =
    &[("/concurrent/futures/thread.py", "run"), ("/anyio/_backends/", "run"), ("/multiprocessing/pool.py", "worker")];
