//! A quick guess at which providers a directory needs, before the engine has said.
//!
//! It reads only the root module, as text. Safety never rests on it: a miss costs a download.

use std::path::Path;

use super::hcl;

pub struct Mentions(String);

impl Mentions {
    pub fn in_dir(dir: &Path) -> Self {
        let files = dir.read_dir().into_iter().flatten().flatten().map(|entry| entry.path());
        let modules = files.filter(|file| file.extension().is_some_and(|end| end == "tf" || end == "tofu"));
        Self(
            modules
                .filter_map(|file| hcl::read(&file).ok())
                .map(|text| String::from_utf8_lossy(&text).into_owned())
                .collect(),
        )
    }

    /// `source` is `HOST/NAMESPACE/NAME`.
    pub fn has(&self, source: &str) -> bool {
        let name = source.rsplit('/').next().unwrap_or_default();
        [format!("/{name}\""), format!("resource \"{name}_"), format!("data \"{name}_")]
            .iter()
            .any(|text| self.0.contains(text))
    }
}
