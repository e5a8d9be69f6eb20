//! Digests of what an apply was given, by which `recover` sees whether it has been given the same.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use walkdir::{DirEntry, WalkDir};

use super::plan_file;
use super::state::digest;
use crate::invocation::{Invocation, data_dir, flag_name};

const CODE: [&str; 4] = [".tf", ".tf.json", ".tofu", ".tofu.json"];
/// Any other file counts only if the code has its name, since logs and the like come and go in a job's directory.
const DATA: [&str; 7] = [".tfvars", ".tfvars.json", ".yaml", ".yml", ".tpl", ".tftpl", ".tmpl"];
/// A larger one is a build's output, and is not read.
const LARGEST_FILE: u64 = 1 << 20;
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
    /// It had `-var` flags.
    pub has_values: bool,
}

impl Inputs {
    /// `dir` is where the engine works.
    pub fn of(dir: &Path, invocation: &Invocation) -> Self {
        let (files, sources) = list_modules(dir);
        let has_ending = |file: &Path, endings: &[&str]| endings.iter().any(|it| file.to_string_lossy().ends_with(it));
        let code: String =
            files.iter().filter(|file| has_ending(file, &CODE)).map(|file| text_of(&dir.join(file))).collect();
        let words: BTreeSet<&str> = code.split(|c: char| !c.is_alphanumeric() && !"._-".contains(c)).collect();
        let is_named = |file: &Path| {
            let name = file.file_name().and_then(|name| name.to_str());
            file.extension().is_some_and(|ending| ending != "tfstate") && name.is_some_and(|name| words.contains(name))
        };
        let used = files.iter().filter(|file| has_ending(file, &CODE) || has_ending(file, &DATA) || is_named(file));
        let used: Vec<_> = used.map(|file| (file.to_string_lossy(), digest(&text_of(&dir.join(file))))).collect();
        Self {
            files: digest(&json!([used, sources]).to_string()),
            variables: match &invocation.saved_plan {
                Some(file) => variables_of_plan(&dir.join(file)),
                None => Some(given_variables(dir, invocation, &words)),
            },
            is_of_saved_plan: invocation.saved_plan.is_some(),
            has_values: invocation.flag("var").is_some(),
        }
    }
}

/// To read a pipe, as in `-var-file=<(…)`, would take its text away from the engine.
fn text_of(path: &Path) -> String {
    let is_readable = path.metadata().is_ok_and(|file| file.is_file() && file.len() <= LARGEST_FILE);
    let bytes = if is_readable { fs::read(path).unwrap_or_default() } else { Vec::new() };
    String::from_utf8_lossy(&bytes).replace('\r', "")
}

/// The files of the local modules, from `dir`, and the sources of the other modules.
fn list_modules(dir: &Path) -> (BTreeSet<PathBuf>, BTreeSet<String>) {
    let data_dir = data_dir(dir, &|name| std::env::var_os(name));
    let manifest = fs::read(data_dir.join("modules/modules.json")).unwrap_or_default();
    let manifest: Value = serde_json::from_slice(&manifest).unwrap_or_default();
    let mut folders = BTreeSet::from([dir.to_owned()]);
    let mut sources = BTreeSet::new();
    for module in manifest["Modules"].as_array().into_iter().flatten().filter(|module| module["Key"] != "") {
        match module["Dir"].as_str().map(|folder| dir.join(folder)).filter(|folder| !folder.starts_with(&data_dir)) {
            Some(local) => folders.insert(local),
            None => sources.insert(format!("{} {}", module["Source"], module["Version"])),
        };
    }
    let is_visible = |entry: &DirEntry| {
        entry.depth() == 0 || (!entry.file_name().as_encoded_bytes().starts_with(b".") && entry.path() != data_dir)
    };
    // A module's own files come before its subfolders, and so are never past the limit.
    let entries = folders.iter().flat_map(|folder| {
        let walk = WalkDir::new(folder).max_depth(DEEPEST);
        let walk = walk.sort_by_key(|entry| (entry.file_type().is_dir(), entry.file_name().to_owned()));
        walk.into_iter().filter_entry(is_visible).take(MOST_ENTRIES).flatten()
    });
    (entries.map(|entry| entry.path().strip_prefix(dir).unwrap_or(entry.path()).to_owned()).collect(), sources)
}

/// It makes no difference whether a value comes in a flag or in the environment. `words` are those of the code.
fn given_variables(dir: &Path, invocation: &Invocation, words: &BTreeSet<&str>) -> String {
    let in_environment = std::env::vars_os().filter_map(|(name, value)| {
        Some((name.to_str()?.strip_prefix("TF_VAR_")?.to_owned(), value.to_string_lossy().into_owned()))
    });
    let mut values: BTreeMap<String, String> =
        in_environment.filter(|(name, _)| words.contains(name.as_str())).collect();
    let mut files = Vec::new();
    for flag in invocation.flags() {
        let value = flag.split_once('=').map_or("", |(_, value)| value);
        match flag_name(flag) {
            "var" => values.extend(value.split_once('=').map(|(name, value)| (name.to_owned(), value.to_owned()))),
            "var-file" => files.push(text_of(&dir.join(value))),
            _ => {}
        }
    }
    digest(&json!([values, files]).to_string())
}

pub fn variables_of_plan(file: &Path) -> Option<String> {
    const VARIABLES: u64 = 2;
    let plan = plan_file::entry(file, "tfplan")?;
    Some(digest(&format!("{:?}", BTreeSet::from_iter(plan_file::fields(&plan, VARIABLES)))))
}
