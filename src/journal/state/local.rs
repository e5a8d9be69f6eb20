//! One name for a local state file, however `-state` spells it.

use std::path::{Path, PathBuf};

use serde_json::Value;

/// Empty for the file that the workspace uses without `-state`. Otherwise the path, relative to `dir` if it is inside.
pub fn name_of(file: &str, dir: &Path, config: &Value, workspace: &str) -> String {
    if file.is_empty() {
        return String::new();
    }
    let path = resolve_folders(&dir.join(file));
    if path == resolve_folders(&dir.join(usual_file(config, workspace))) {
        return String::new();
    }
    path.strip_prefix(dir).unwrap_or(&path).to_string_lossy().into_owned()
}

pub fn usual_file(config: &Value, workspace: &str) -> PathBuf {
    let setting = |name: &str| config[name].as_str().filter(|value| !value.is_empty());
    if workspace == "default" {
        return setting("path").unwrap_or("terraform.tfstate").into();
    }
    Path::new(setting("workspace_dir").unwrap_or("terraform.tfstate.d")).join(workspace).join("terraform.tfstate")
}

/// The first run creates the file and any folders that are missing, so the result must not depend on those.
fn resolve_folders(path: &Path) -> PathBuf {
    let (Some(folder), Some(name)) = (path.parent(), path.file_name()) else { return path.to_owned() };
    folder.canonicalize().unwrap_or_else(|_| resolve_folders(folder)).join(name)
}
