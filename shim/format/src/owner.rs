//! The one rule that says whose code a file is. The agent, the schedule and the reports all ask it.

use crate::Python;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Owner<'a> {
    User,
    /// Code without a file, as from `python -c`. It is the user's when it is the program, and a library's when that
    /// has generated it, as `dataclasses` does.
    Typed,
    /// With its top-level package.
    Installed(&'a str),
    /// The standard library, code that a library has generated, or a launcher's stub.
    Python,
}

impl Python {
    pub fn owner_of<'a>(&self, file: &'a str) -> Owner<'a> {
        let is_under = |path: &String| {
            !path.is_empty() && file.strip_prefix(path).is_some_and(|rest| rest.is_empty() || rest.starts_with('/'))
        };
        // TensorFlow's AutoGraph writes its translations to temporary files, which nobody can edit.
        let is_generated = file.starts_with('<') || file.contains("/__autograph_generated_file");
        match package_of(file) {
            _ if self.mine.iter().any(is_under) => Owner::User,
            _ if self.launchers.iter().any(is_under) => Owner::Python,
            Some(package) => Owner::Installed(package),
            None if ["<string>", "<stdin>"].contains(&file) => Owner::Typed,
            None if is_generated || is_under(&self.stdlib) => Owner::Python,
            None => Owner::User,
        }
    }
}

/// The installed package that a file belongs to. `google` is only a namespace, so there it is `google/protobuf`.
pub fn package_of(file: &str) -> Option<&str> {
    let (_, inside) = split_installed(file)?;
    let namespace = if inside.starts_with("google/") { "google/".len() } else { 0 };
    Some(&inside[..inside[namespace..].find(['/', '.']).map_or(inside.len(), |end| namespace + end)])
}

/// The folder that a file is installed in, and its path there.
pub fn split_installed(file: &str) -> Option<(&str, &str)> {
    let is_folder = |at: &usize| file[..*at].ends_with("/site") || file[..*at].ends_with("/dist");
    let mut hyphens = file.rmatch_indices('-').map(|(at, _)| at).filter(is_folder);
    let inside = hyphens.find_map(|at| file[at..].strip_prefix("-packages/"))?;
    Some((&file[..file.len() - inside.len()], inside))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_kind_of_file_has_its_owner() {
        let mine = vec!["/lib/python3.12/site-packages/project".into()];
        let python = Python {
            stdlib: "/lib/python3.12".into(),
            mine,
            launchers: vec!["/bin/serve".into()],
            ..Python::default()
        };
        for (file, owner) in [
            ("/home/my-packages/lib/python3/train.py", Owner::User),
            ("/lib/python3.12/site-packages/project/train.py", Owner::User),
            ("/lib/python3.12/site-packages/project_tools/a.py", Owner::Installed("project_tools")),
            ("/lib/python3/dist-packages/google/cloud/a.py", Owner::Installed("google/cloud")),
            ("/lib/python3.12/queue.py", Owner::Python),
            ("<frozen runpy>", Owner::Python),
            ("/bin/serve", Owner::Python),
            ("<string>", Owner::Typed),
        ] {
            assert_eq!(python.owner_of(file), owner, "{file}");
        }
    }
}
