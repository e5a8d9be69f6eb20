//! What was asked: of tfleash itself, or of the engine, and then which command.

use std::ffi::{OsStr, OsString};
use std::fmt;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use crate::cancel::{Change, Class};
use crate::engine::stands_in_for;

/// The environment of this process, or of another.
pub type Variables<'a> = &'a dyn Fn(&str) -> Option<OsString>;

pub enum Mode<'a> {
    /// `tfleash self …`
    Own(&'a [OsString]),
    /// `tfleash -- CMD …`
    Script(&'a [OsString]),
    Engine(&'a [OsString]),
}

impl<'a> Mode<'a> {
    /// Under an engine's name, every argument is the engine's.
    pub fn of(invoked: &Path, args: &'a [OsString]) -> Self {
        match args.split_first() {
            Some((first, rest)) if stands_in_for(invoked).is_none() && first == "self" => Self::Own(rest),
            Some((first, rest)) if stands_in_for(invoked).is_none() && first == "--" => Self::Script(rest),
            _ => Self::Engine(args),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Locking {
    Held,
    Free,
}

/// Which of a command's output passes through tfleash.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Relay {
    Nothing,
    /// Death by SIGPIPE would strand a lock, or the resources that `test` made. A terminal raises no SIGPIPE.
    AllButTerminals,
    /// Its progress is needed too, or its word on the lock.
    AlsoTerminals,
}

/// A command of the engine's. Its name comes from the table below, and so is never a value that the user passed.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Subcommand {
    Init,
    Plan,
    Apply,
    Destroy,
    Refresh,
    Console,
    ForceUnlock,
    #[serde(rename = "providers lock")]
    ProvidersLock,
    /// The table does not have it.
    Unknown,
    /// `tfleash -- CMD`
    #[default]
    Script,
    /// One for which the table says all that matters.
    #[serde(untagged)]
    Other(String),
}

impl fmt::Display for Subcommand {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        self.serialize(out)
    }
}

/// The first row that matches decides.
const COMMANDS: &[(Class, Locking, &[&str])] = &[
    (Class::Deaf, Locking::Free, &["state list", "state ls", "state show", "state pull", "state identities"]),
    (Class::Deaf, Locking::Free, &["workspace list", "workspace show", "providers lock", "providers mirror"]),
    (Class::Deaf, Locking::Free, &["providers schema", "providers", "show", "graph", "output", "validate"]),
    (Class::Deaf, Locking::Free, &["modules", "metadata"]),
    (Class::Reads, Locking::Free, &["init", "get", "login", "logout"]),
    (Class::Reads, Locking::Held, &["plan", "console", "query"]),
    (Class::Test, Locking::Free, &["test"]),
    (Class::Writes, Locking::Held, &["apply", "destroy", "refresh", "import", "taint", "untaint", "force-unlock"]),
    (Class::Writes, Locking::Held, &["state mv", "state rm", "state push", "state replace-provider", "state"]),
    (Class::Writes, Locking::Held, &["workspace new", "workspace select", "workspace delete", "workspace"]),
];

/// An engine command that tfleash supervises.
#[derive(Clone, Debug)]
pub struct Invocation {
    pub command: Subcommand,
    pub class: Class,
    pub lock: Locking,
    /// Where the engine will work: `.`, or the value of `-chdir`.
    pub dir: PathBuf,
    /// The file that an apply was given, from `dir`.
    pub saved_plan: Option<String>,
    /// Each as one word. Those from `TF_CLI_ARGS` and its kin come first, as the engine orders them.
    flags: Vec<String>,
}

impl Invocation {
    /// `None` for what starts no provider and takes no lock: `version`, `fmt`, help and completion.
    /// `cwd` is where it is called, and empty for here.
    pub fn parse(args: &[OsString], cwd: &Path, env: impl Fn(&str) -> Option<OsString>) -> Option<Self> {
        let from_env = |name: &str| {
            let value = env(name).unwrap_or_default();
            shell_words::split(&value.to_string_lossy()).unwrap_or_default()
        };
        let is_word = |arg: &&String| !arg.is_empty() && !arg.starts_with('-');
        let typed: Vec<String> = args.iter().map(|arg| arg.to_string_lossy().into_owned()).collect();
        let shared = from_env("TF_CLI_ARGS");
        // With no command typed, the engine takes one from TF_CLI_ARGS.
        let words: Vec<&String> = typed.iter().chain(&shared).filter(is_word).take(2).collect();
        let first = words.first()?.as_str();
        let asks_about = |arg: &String| matches!(&**arg, "-h" | "-help" | "--help" | "-v" | "-version" | "--version");
        if matches!(first, "version" | "fmt" | "help")
            || typed.iter().take_while(|arg| *arg != "--").any(asks_about)
            || env("COMP_LINE").is_some_and(|line| !line.is_empty())
        {
            return None;
        }

        let both = format!("{first} {}", words.get(1).map_or("", |word| word));
        let mut rows =
            COMMANDS.iter().flat_map(|&(class, lock, names)| names.iter().map(move |&name| (name, class, lock)));
        let row = rows.find(|&(name, ..)| name == both || name == first);
        let (name, class, lock) = row.unwrap_or(("unknown", Class::Writes, Locking::Held));
        let command = serde_json::from_value(name.into()).unwrap_or(Subcommand::Unknown);

        let own = from_env(&format!("TF_CLI_ARGS_{}", name.replace([' ', '-'], "_")));
        let input =
            env("TF_INPUT").filter(|value| !value.is_empty()).map(|value| format!("-input={}", value.display()));
        let (flags, mut operands) = split_flags(input.into_iter().chain(own).chain(shared).chain(typed));
        operands.retain(|word| word != name);
        let saved_plan = operands.pop().filter(|_| command == Subcommand::Apply);
        let mut invocation = Self { command, class, lock, dir: cwd.join(working_dir(args)), saved_plan, flags };
        if invocation.command == Subcommand::Init && invocation.may_migrate(&env) {
            (invocation.class, invocation.lock) = (Class::Writes, Locking::Held);
        }
        Some(invocation)
    }

    /// The first move from local state to a backend needs no flag, only a `yes`.
    fn may_migrate(&self, env: Variables) -> bool {
        let has_local_state = || {
            ["terraform.tfstate", "terraform.tfstate.d"]
                .iter()
                .any(|name| self.dir.join(name).metadata().is_ok_and(|file| file.len() > 0))
        };
        // Nor does a move to or from `cloud`, which refuses those flags.
        let noted = || std::fs::read_to_string(data_dir(&self.dir, env).join("terraform.tfstate")).unwrap_or_default();
        let may_involve_cloud = || {
            let noted = noted();
            !noted.is_empty() && (noted.contains("\"type\": \"cloud\"") || has_cloud_block(&self.dir))
        };
        self.is_on("migrate-state")
            || self.is_on("force-copy")
            || (!self.is_off("input") && !self.is_off("backend") && (has_local_state() || may_involve_cloud()))
    }

    /// The last value given for `-name` or `--name`, which is empty if it stands alone.
    pub fn flag(&self, name: &str) -> Option<&str> {
        self.values_of(name).last()
    }

    pub fn values_of<'a>(&'a self, name: &str) -> impl Iterator<Item = &'a str> {
        let given = self.flags.iter().filter(move |flag| flag_name(flag) == name);
        given.map(|flag| flag.split_once('=').map_or("", |(_, value)| value))
    }

    pub fn is_on(&self, name: &str) -> bool {
        matches!(self.flag(name), Some("" | "1" | "t" | "T" | "true" | "TRUE" | "True"))
    }

    fn is_off(&self, name: &str) -> bool {
        self.flag(name).is_some() && !self.is_on(name)
    }

    pub fn change(&self) -> Option<Change> {
        match self.command {
            Subcommand::Apply if !self.is_on("destroy") => Some(Change::Apply),
            Subcommand::Apply | Subcommand::Destroy => Some(Change::Destroy),
            _ => None,
        }
    }

    pub fn can_lock(&self) -> bool {
        self.lock == Locking::Held
    }

    pub fn takes_lock(&self) -> bool {
        self.lock == Locking::Held && !self.is_off("lock")
    }

    pub fn relay(&self) -> Relay {
        match self.command {
            Subcommand::Plan | Subcommand::Apply | Subcommand::Destroy => Relay::AlsoTerminals,
            _ if self.lock == Locking::Held || self.class == Class::Test => Relay::AllButTerminals,
            _ => Relay::Nothing,
        }
    }

    pub fn flags(&self) -> &[String] {
        &self.flags
    }

    pub fn has_variables(&self) -> bool {
        self.flag("var").or(self.flag("var-file")).is_some()
    }

    pub fn installs_providers(&self) -> bool {
        self.command == Subcommand::Init
            || (self.command == Subcommand::ProvidersLock && self.is_on("enable-plugin-cache"))
    }
}

/// The flags whose value may be the next word, as in `-var a=b`.
#[rustfmt::skip]
const TAKE_A_VALUE: [&str; 16] = [
    "var", "var-file", "target", "target-file", "exclude", "exclude-file", "replace", "parallelism", "lock-timeout",
    "state", "state-out", "backup", "out", "generate-config-out", "deprecation", "from-module",
];

/// `var` for `-var=a=b` or `--var`.
pub fn flag_name(flag: &str) -> &str {
    flag.split_once('=').map_or(flag, |(name, _)| name).trim_start_matches('-')
}

/// The flags, and the other words.
fn split_flags(mut words: impl Iterator<Item = String>) -> (Vec<String>, Vec<String>) {
    let (mut flags, mut others) = (Vec::new(), Vec::new());
    while let Some(word) = words.next() {
        if !word.starts_with('-') {
            others.push(word);
            continue;
        }
        let value = TAKE_A_VALUE.contains(&word.trim_start_matches('-')).then(|| words.next()).flatten();
        flags.push(value.map_or(word.clone(), |value| format!("{word}={value}")));
    }
    (flags, others)
}

fn has_cloud_block(dir: &Path) -> bool {
    let files = dir.read_dir().into_iter().flatten().flatten().map(|entry| entry.path());
    let mut texts = files
        .filter(|file| file.extension().is_some_and(|end| end == "tf" || end == "tofu") && file.is_file())
        .filter_map(|file| std::fs::read_to_string(file).ok());
    texts.any(|text| {
        text.lines().any(|line| line.trim().strip_prefix("cloud").is_some_and(|rest| rest.trim().starts_with('{')))
    })
}

/// The data directory of an engine that works in `dir`.
pub fn data_dir(dir: &Path, variable: Variables) -> PathBuf {
    dir.join(variable("TF_DATA_DIR").filter(|value| !value.is_empty()).unwrap_or_else(|| ".terraform".into()))
}

/// `-chdir` counts only ahead of the command.
fn working_dir(args: &[OsString]) -> PathBuf {
    let global = args.iter().map(|arg| arg.as_bytes()).take_while(|arg| arg.starts_with(b"-"));
    let dir = global.filter_map(|arg| arg.strip_prefix(b"-chdir=")).last();
    OsStr::from_bytes(dir.unwrap_or(b".")).into()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(line: &str, env: &[(&str, &str)]) -> Option<Invocation> {
        let args: Vec<OsString> = line.split_whitespace().map(Into::into).collect();
        Invocation::parse(&args, Path::new(""), |name| {
            env.iter().find(|(key, _)| *key == name).map(|(_, value)| value.into())
        })
    }

    #[test]
    fn commands_get_their_class() {
        for (line, command, class) in [
            ("-chdir=plan apply -auto-approve", "apply", Class::Writes),
            ("plan -out apply", "plan", Class::Reads),
            ("state list", "state list", Class::Deaf),
            ("state move a b", "state", Class::Writes),
            ("init -migrate-state=false", "init", Class::Reads),
            ("init --force-copy", "init", Class::Writes),
            ("test", "test", Class::Test),
            ("-var password=hunter2 apply", "unknown", Class::Writes),
        ] {
            let invocation = parse(line, &[]).unwrap();
            assert_eq!((&*invocation.command.to_string(), invocation.class), (command, class), "{line}");
        }
    }

    #[test]
    fn what_starts_no_provider_is_not_supervised() {
        for line in ["", "-version", "version -json", "-chdir=x fmt", "apply -help", "-install-autocomplete"] {
            assert!(parse(line, &[]).is_none(), "{line}");
        }
        assert!(parse("apply", &[("COMP_LINE", "terraform apply")]).is_none());
    }

    #[test]
    fn arguments_from_the_environment_count_and_typed_ones_win() {
        let env = [("TF_CLI_ARGS_init", "'-migrate-state' -upgrade")];
        let invocation = parse("init -upgrade=false", &env).unwrap();
        assert_eq!((invocation.class, invocation.is_on("upgrade")), (Class::Writes, false));
        assert_eq!(parse("", &[("TF_CLI_ARGS", "apply")]).unwrap().command, Subcommand::Apply);
    }
}
