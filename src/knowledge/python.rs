//! Python's own functions and the usual ones beside them, by what they do with a value.

/// Methods that put their last argument into a container.
pub const ADDERS: &[&str] = &["append", "appendleft", "add", "insert", "put", "put_nowait", "setdefault"];
/// What these give is a number, a string or a list of numbers.
pub const PLAIN_RESULTS: &[&str] =
    &["item", "tolist", "float", "int", "str", "repr", "len", "size", "format_exc", "time"];
/// These only show, count or record their arguments, and take a number or a string as well as a tensor or an error.
pub const SHOWERS: &[&str] = &[
    "print",
    "len",
    "str",
    "repr",
    "format",
    "bool",
    "float",
    "int",
    "debug",
    "info",
    "warning",
    "error",
    "log",
    "log_dict",
    "log_metric",
    "log_metrics",
    "add_scalar",
    "add_scalars",
    "set_description",
    "set_postfix",
    "plot",
    "scatter",
    "semilogy",
    "writerow",
];
/// The usual names of modules whose functions take plain numbers.
pub const NUMERIC_MODULES: &[&str] = &["math", "statistics", "np", "numpy", "plt", "pd", "pandas", "json", "wandb"];
/// The keyword by which `logging` takes an error itself.
pub const LOGS_THE_ERROR: &str = "exc_info";
