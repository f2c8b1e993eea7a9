//! Matplotlib.

use super::Framework;

pub const FRAMEWORK: Framework = Framework {
    name: "Matplotlib",
    package: "matplotlib",
    relatives: &["mpl_toolkits", "seaborn"],
    ..Framework::PLAIN
};

pub const CLOSE_THE_FIGURE: &str = "Call plt.close(fig) once the figure is saved or logged.";
/// The functions of pyplot that make a figure.
pub const OPENERS: &[&str] = &["figure", "subplots", "subplot_mosaic"];
