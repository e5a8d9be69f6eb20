//! Where the binary under test, the engines and the other programs are. `scripts/setup` installs them.

use std::path::{Path, PathBuf};

use super::{Engines, skip};

pub fn repo() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR"))
}

pub fn tools() -> PathBuf {
    repo().join(".tools")
}

/// `TEST_BINARY` names another build, such as the static one.
pub fn tfleash() -> PathBuf {
    std::path::absolute(std::env::var_os("TEST_BINARY").unwrap_or(env!("CARGO_BIN_EXE_tfleash").into())).unwrap()
}

/// Skips the test if the program is missing.
pub fn tool(name: &str) -> PathBuf {
    let path = std::env::var_os("PATH").unwrap_or_default();
    let mut candidates =
        [tools().join("bin")].into_iter().chain(std::env::split_paths(&path)).map(|dir| dir.join(name));
    candidates.find(|file| file.is_file()).unwrap_or_else(|| skip(&format!("{name} is not installed")))
}

#[derive(Clone)]
pub struct Engine {
    pub label: String,
    pub path: PathBuf,
}

impl Engine {
    pub fn labels(engines: Engines) -> Vec<String> {
        let on_path = ["terraform", "tofu"].into_iter().filter(|label| tools().join("engines").join(label).exists());
        let on_path: Vec<&str> = on_path.collect();
        let labels = match engines {
            Engines::StandIn => &[][..],
            Engines::One if !on_path.is_empty() => &on_path[..1],
            Engines::Tofu if on_path.contains(&"tofu") => &["tofu"],
            Engines::Tofu => &["tofu-1.11"],
            _ if !on_path.is_empty() => &on_path,
            Engines::One => &["terraform-1.15"],
            Engines::Modern => &["terraform-1.15", "tofu-1.11"],
            Engines::Every => &["terraform-1.3", "terraform-1.15", "tofu-1.11"],
        };
        labels.iter().map(|label| label.to_string()).collect()
    }

    pub fn real(label: &str) -> Self {
        let path = tools().join("engines").join(label).join("bin").join(label.split('-').next().unwrap());
        if !path.exists() {
            skip(&format!("{label} is not installed: run scripts/setup with micromamba, terraform or tofu on PATH"));
        }
        Self { label: label.to_owned(), path }
    }

    pub fn stand_in() -> Self {
        Self { label: "stand-in".to_owned(), path: repo().join("fixtures/bin/stand-in") }
    }

    /// `terraform` or `tofu`.
    pub fn name(&self) -> &str {
        self.path.file_name().unwrap().to_str().unwrap()
    }

    /// Whether it takes a cached package without asking the lock file.
    pub fn is_old(&self) -> bool {
        self.label == "terraform-1.3"
    }
}

/// Skips the test unless `group` of `scripts/setup` has installed the provider `name`.
pub fn require_provider(name: &str, group: &str) {
    if !tools().join("unpacked/registry.terraform.io/hashicorp").join(name).exists() {
        super::skip(&format!("the provider {name} is not installed: run scripts/setup {group}"));
    }
}

/// The block that makes both engines take these providers from the tests' mirror.
pub fn providers(names: &[&str]) -> String {
    let sources =
        names.iter().map(|name| format!("{name} = {{ source = \"registry.terraform.io/hashicorp/{name}\" }}\n"));
    format!("terraform {{\n required_providers {{\n{} }}\n}}\n", sources.collect::<String>())
}
