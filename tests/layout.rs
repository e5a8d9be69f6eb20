//! The core can be read alone, and a name means one thing.

use std::collections::BTreeMap;

use crate::support::*;

cases! {
    StandIn: the_core_names_nothing_that_is_attached_to_it, no_two_types_share_a_name;
}

const ATTACHED: [&str; 4] = ["cache", "commands", "journal", "recover"];

/// By their paths in `src/`, without their tests.
fn sources() -> BTreeMap<String, String> {
    let root = repo().join("src");
    let files = walkdir::WalkDir::new(&root).into_iter().map(Result::unwrap).filter(|it| it.path().is_file());
    let read = |file: walkdir::DirEntry| {
        let text = std::fs::read_to_string(file.path()).unwrap();
        let code = text.split("#[cfg(test)]\nmod tests {").next().unwrap().to_owned();
        (file.path().strip_prefix(&root).unwrap().display().to_string(), code)
    };
    files.map(read).filter(|(path, _)| !path.contains("tests")).collect()
}

fn the_core_names_nothing_that_is_attached_to_it(_: &Lab) {
    let mut core = sources();
    core.retain(|path, _| path != "main.rs" && !ATTACHED.iter().any(|part| path.starts_with(part)));
    assert!(core.contains_key("supervise/keeper/mod.rs"));
    for (path, code) in core {
        for part in ATTACHED {
            assert!(!code.contains(&format!("{part}::")), "{path} names {part}");
        }
    }
}

fn no_two_types_share_a_name(_: &Lab) {
    let mut homes = BTreeMap::new();
    // A file for macOS has the same names as the one for Linux.
    for (path, code) in sources().into_iter().filter(|(path, _)| !path.ends_with("macos.rs")) {
        let declarations = code.lines().map(|line| line.trim_start_matches("pub(super) ").trim_start_matches("pub "));
        for rest in declarations.filter_map(|line| line.strip_prefix("struct ").or(line.strip_prefix("enum "))) {
            let name: String = rest.chars().take_while(char::is_ascii_alphanumeric).collect();
            assert_eq!(homes.insert(name.clone(), path.clone()), None, "{name} is in {path} too");
        }
    }
    assert!(homes.contains_key("Keeper"));
}
