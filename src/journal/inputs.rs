//! Digests of what an apply was given, by which `recover` sees whether it has been given the same.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, File};
use std::io::Read;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use serde_json::Value;
use walkdir::{DirEntry, WalkDir};

use super::state::digest;
use crate::invocation::{Invocation, data_dir, flag_name};

/// The files that make up a configuration. Others, such as a plan's JSON, come and go in a job's directory.
#[rustfmt::skip]
const ENDINGS: [&str; 11] = [
    ".tf", ".tf.json", ".tofu", ".tofu.json", ".tfvars", ".tfvars.json", ".yaml", ".yml", ".tpl", ".tftpl", ".tmpl",
];
/// These bound the time that is spent in each module's folder before an apply.
const DEEPEST: usize = 4;
const MOST_ENTRIES: usize = 2_000;

#[derive(Clone, Serialize, Deserialize)]
pub struct Inputs {
    pub files: String,
    /// `None` for a saved plan that is encrypted.
    pub variables: Option<String>,
    /// The variables are then the plan's, and can be compared only with another plan's.
    pub is_of_saved_plan: bool,
}

impl Inputs {
    /// `dir` is where the engine works.
    pub fn of(dir: &Path, invocation: &Invocation) -> Self {
        let variables = match &invocation.saved_plan {
            Some(file) => variables_of_plan(&dir.join(file)),
            None => Some(given_variables(dir, invocation)),
        };
        Self { files: files(dir), variables, is_of_saved_plan: invocation.saved_plan.is_some() }
    }
}

/// To read a pipe, as in `-var-file=<(…)`, would take its text away from the engine.
fn digest_of_file(path: &Path) -> String {
    let bytes = if path.is_file() { fs::read(path).unwrap_or_default() } else { Vec::new() };
    digest(&String::from_utf8_lossy(&bytes).replace('\r', ""))
}

fn files(dir: &Path) -> String {
    let data_dir = data_dir(dir, &|name| std::env::var_os(name));
    let manifest = fs::read(data_dir.join("modules/modules.json")).unwrap_or_default();
    let manifest: Value = serde_json::from_slice(&manifest).unwrap_or_default();
    let mut folders = BTreeSet::from([PathBuf::from(".")]);
    let mut parts = BTreeSet::new();
    for module in manifest["Modules"].as_array().into_iter().flatten().filter(|module| module["Key"] != "") {
        match module["Dir"].as_str().filter(|folder| !dir.join(folder).starts_with(&data_dir)) {
            Some(local) => folders.insert(local.into()),
            None => parts.insert(format!("{} {}", module["Source"], module["Version"])),
        };
    }
    let is_visible = |entry: &DirEntry| {
        entry.depth() == 0 || (!entry.file_name().as_encoded_bytes().starts_with(b".") && entry.path() != data_dir)
    };
    for folder in folders {
        // A module's own files come before its subfolders, and so are never past the limit.
        let walk = WalkDir::new(dir.join(folder)).max_depth(DEEPEST);
        let walk = walk.sort_by_key(|entry| (entry.file_type().is_dir(), entry.file_name().to_owned()));
        for entry in walk.into_iter().filter_entry(is_visible).take(MOST_ENTRIES).flatten() {
            let name = entry.path().strip_prefix(dir).unwrap_or(entry.path()).to_string_lossy();
            if ENDINGS.iter().any(|ending| name.ends_with(ending)) {
                parts.insert(format!("{name} {}", digest_of_file(entry.path())));
            }
        }
    }
    digest(&Value::from_iter(parts).to_string())
}

/// It makes no difference whether a value comes in a flag or in the environment.
fn given_variables(dir: &Path, invocation: &Invocation) -> String {
    let in_environment = std::env::vars_os().filter_map(|(name, value)| {
        Some((name.to_str()?.strip_prefix("TF_VAR_")?.to_owned(), value.to_string_lossy().into_owned()))
    });
    let mut values: BTreeMap<String, String> = in_environment.collect();
    let mut files = Vec::new();
    for flag in invocation.flags() {
        let value = flag.split_once('=').map_or("", |(_, value)| value);
        match flag_name(flag) {
            "var" => values.extend(value.split_once('=').map(|(name, value)| (name.to_owned(), value.to_owned()))),
            "var-file" => files.push(digest_of_file(&dir.join(value))),
            _ => {}
        }
    }
    digest(&serde_json::json!([values, files]).to_string())
}

/// A saved plan is a zip. Its entry `tfplan` is a protocol buffer, which has a field number 2 for each variable.
pub fn variables_of_plan(file: &Path) -> Option<String> {
    const LENGTH_FOLLOWS: u64 = 2;
    let mut plan = Vec::new();
    let file = file.is_file().then(|| File::open(file))?.ok()?;
    zip::ZipArchive::new(file).ok()?.by_name("tfplan").ok()?.read_to_end(&mut plan).ok()?;
    let mut rest = &plan[..];
    let mut variables = BTreeSet::new();
    while let Some(tag) = take_varint(&mut rest) {
        let number = take_varint(&mut rest)?;
        if tag & 7 == LENGTH_FOLLOWS {
            let field = rest.split_off(..usize::try_from(number).ok()?)?;
            variables.extend((tag >> 3 == 2).then_some(field));
        }
    }
    Some(digest(&format!("{variables:?}")))
}

fn take_varint(bytes: &mut &[u8]) -> Option<u64> {
    let length = bytes.iter().position(|byte| byte & 0x80 == 0)? + 1;
    Some(bytes.split_off(..length)?.iter().rev().fold(0, |number, byte| (number << 7) | u64::from(byte & 0x7f)))
}
