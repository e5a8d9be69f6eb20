//! `tfleash self doctor`: what tfleash would do here, and what stands in its way.

mod shown;

use std::collections::BTreeMap;
use std::io::Write;
use std::path::{Path, PathBuf};

use nix::sys::signal::Signal;
use serde::Serialize;
use serde_json::{Map, Value};

use super::{install, print, print_json, reap};
use crate::cache::holders::FileUser;
use crate::cache::locate::CliConfig;
use crate::cancel::{Cause, Class, Ladder, Step};
use crate::config::{self, LONGEST, SETTINGS, Settings};
use crate::engine::{self, Engine};
use crate::host::Host;
use crate::journal::{self, report::Taken};
use crate::message::span;
use crate::provider;
use crate::supervise::{self, disconnect};
use crate::sys::fs::{is_executable, is_writable};
use crate::sys::os;
use shown::{Problem, ShownCache, ShownDisconnect, ShownEngine, ShownHolder, ShownHost, ShownJournal};

/// Each finding in both forms.
#[derive(Default, Serialize)]
struct Diagnosis {
    #[serde(skip)]
    lines: Vec<String>,
    #[serde(flatten)]
    json: Map<String, Value>,
    ladder: BTreeMap<&'static str, Vec<Taken>>,
    problems: Vec<Problem>,
    /// Worth knowing, and no reason to fail.
    notes: Vec<String>,
}

impl Diagnosis {
    fn add(&mut self, key: &str, text: &str, value: impl Serialize) {
        self.add_as(key, key, text, value);
    }

    /// For a JSON key that would not explain itself as a heading.
    fn add_as(&mut self, heading: &str, key: &str, text: &str, value: impl Serialize) {
        self.lines.push(format!("{:<12}{text}", format!("{heading}:")).trim_end().to_owned());
        self.json.insert(key.to_owned(), serde_json::to_value(value).unwrap_or_default());
    }

    fn problem(&mut self, what: impl Into<String>, fix: impl Into<String>) {
        self.problems.push(Problem { problem: what.into(), fix: fix.into() });
    }
}

/// Returns whether no problem was found.
pub fn run(invoked: &Path, as_json: bool) -> bool {
    let mut found = Diagnosis::default();
    found.add("tfleash", env!("CARGO_PKG_VERSION"), env!("CARGO_PKG_VERSION"));
    let settings = check_settings(&mut found);
    let engine = check_engine(&mut found, invoked, &settings);
    show_settings(&mut found, &settings, engine.as_ref());
    check_cache(&mut found, &settings, engine.is_some_and(|engine| engine.is_opentofu()));
    check_links(&mut found);
    check_orphans(&mut found);
    show_journal(&mut found, &settings);
    let disconnects = check_disconnect(&mut found, &settings);
    show_host_and_ladders(&mut found, &settings, disconnects);

    if as_json {
        return print_json(&found) && found.problems.is_empty();
    }
    let Diagnosis { mut lines, problems, notes, .. } = found;
    lines.extend(notes.iter().flat_map(|note| [String::new(), format!("note:       {note}")]));
    for Problem { problem, fix } in &problems {
        lines.extend([String::new(), format!("problem:    {problem}"), format!("fix:        {fix}")]);
    }
    if problems.is_empty() {
        lines.extend([String::new(), "no problems found".to_owned()]);
    }
    lines.iter().all(|line| print(line)) && problems.is_empty()
}

fn check_settings(found: &mut Diagnosis) -> Settings {
    let (settings, problems) = Settings::read();
    for problem in problems {
        found.problem(problem, "correct it or unset it; until then tfleash exits 125");
    }
    for (name, meant) in config::unknown_names() {
        let fix = meant.map_or("check its spelling against `tfleash self help`".to_owned(), |meant| {
            format!("rename it to {meant}")
        });
        found.problem(format!("{name} is not a setting, and has no effect"), fix);
    }
    if settings.off {
        found.problem("TFLEASH_OFF is on, so tfleash protects no run", "unset it");
    }
    if let Some(report) = &settings.report {
        let place = if report.exists() { report.clone() } else { Path::new(".").join(report).with_file_name("") };
        if report.is_dir() || !is_writable(&place) {
            found.problem("the file that TFLEASH_REPORT names cannot be written", "name a file in a writable folder");
        }
    }
    settings
}

/// What is in force, whether it was set or follows from the host or another setting.
fn show_settings(found: &mut Diagnosis, settings: &Settings, engine: Option<&Engine>) {
    let host = Host::detect();
    let times = host.times(settings);
    let path = |path: Option<&PathBuf>| path.map(|path| path.display().to_string());
    let switch = |is_on: bool| Some(if is_on { "on" } else { "off" }.to_owned());
    let values: [(&str, Option<String>); SETTINGS.len()] = [
        ("TFLEASH_BINARY", path(engine.map(|engine| &engine.path))),
        ("TFLEASH_GRACE", times.for_class(Class::Writes).grace.map(span)),
        ("TFLEASH_KILL_AFTER", Some(times.kill_after()).filter(|&time| time < LONGEST).map(span)),
        ("TFLEASH_BUDGET", times.budget.map(span)),
        ("TFLEASH_TIMEOUT", settings.timeout.map(span)),
        ("TFLEASH_JOB_TIMEOUT", settings.job_timeout.map(span)),
        ("TFLEASH_OVERTIME", times.overtime.map(span)),
        ("TFLEASH_JOB", settings.job.clone()),
        ("TFLEASH_JOURNAL", path(settings.journal.as_ref())),
        // The command can hold a secret.
        ("TFLEASH_JOURNAL_COPY", settings.journal_copy.as_ref().map(|_| "set".to_owned())),
        ("TFLEASH_FOLLOW_PARENT", switch(host.follows_parent(settings))),
        ("TFLEASH_DISCONNECT", switch(settings.disconnect)),
        ("TFLEASH_CACHE", Some(format!("{:?}", settings.cache).to_lowercase())),
        ("TFLEASH_REPORT", path(settings.report.as_ref())),
        ("TFLEASH_LOG", Some(format!("{:?}", settings.log).to_lowercase())),
        ("TFLEASH_OFF", switch(settings.off)),
    ];
    let in_force = values.map(|(name, value)| (name, value.unwrap_or("none".to_owned())));
    found.add("settings", "", BTreeMap::from_iter(in_force.clone()));
    found.lines.extend(in_force.iter().map(|(name, value)| format!("  {name:<22} {value}")));
}

fn check_engine(found: &mut Diagnosis, invoked: &Path, settings: &Settings) -> Option<Engine> {
    let engine = Engine::find(invoked, &[], settings.binary.as_deref()).inspect_err(|failure| {
        found.add("engine", "none", Value::Null);
        found.problem(failure.to_string(), "install terraform or tofu, or set TFLEASH_BINARY");
    });
    let engine = engine.ok()?;
    let version = engine.version_now().map(|version| version.line);
    let path = engine.path.to_string_lossy();
    found.add(
        "engine",
        &format!("{path} ({})", version.as_deref().unwrap_or("version unknown")),
        ShownEngine { path: &path, version: version.as_deref() },
    );
    if version.is_none() {
        found.problem(
            format!("{path} did not give its version"),
            "run it with `version` to see why, or set TFLEASH_BINARY",
        );
    }
    Some(engine)
}

fn check_links(found: &mut Diagnosis) {
    let mut linked = BTreeMap::new();
    for name in engine::NAMES.map(str::to_owned).into_iter().chain(engine::versioned_names()) {
        let programs = engine::all_on_path(name.as_ref());
        let link = programs.iter().position(|program| engine::is_tfleash(program));
        if let Some(link @ 1..) = link {
            let ahead = programs[0].display();
            let what = format!(
                "{ahead} is ahead of tfleash's link on PATH, so `{name}` runs without tfleash, \
                 unless that program calls the link"
            );
            found.problem(what, install::put_first(&programs[link].with_file_name("")));
        }
        if !programs.is_empty() {
            linked.insert(name, link == Some(0));
        }
    }
    let text = linked.iter().map(|(name, &is)| format!("`{name}` is {}tfleash", if is { "" } else { "not " }));
    found.add("links", &if linked.is_empty() { "none".to_owned() } else { Vec::from_iter(text).join(", ") }, &linked);
    if linked.values().all(|&is_linked| !is_linked) {
        found.notes.push(
            "a plain `terraform` or `tofu` does not go through tfleash here: call `tfleash ARGS` or `tfleash -- CMD`, \
             or make links with `tfleash self install DIR`"
                .to_owned(),
        );
    }
    if let Some(dir) = engine::search_path().iter().find(|dir| dir.starts_with("~")) {
        found.notes.push(format!("PATH has {}, and only bash expands a ~ there; write $HOME", dir.display()));
    }
}

fn check_cache(found: &mut Diagnosis, settings: &Settings, is_opentofu: bool) {
    let config = CliConfig::load(is_opentofu);
    if let Some(why) = config.unread {
        found.problem(why, "make it a small plain file, or set TF_PLUGIN_CACHE_DIR");
    }
    let Some((dir, origin)) = config.cache else {
        found.add("cache", "none configured", Value::Null);
        return found.add_as("in use", "holders", "none", Value::Array(Vec::new()));
    };
    let shown = dir.to_string_lossy();
    let mode = format!("{:?}", settings.cache).to_lowercase();
    let value = ShownCache { path: &shown, from: &origin, mode: &mode, may_break: config.may_break };
    found.add("cache", &format!("{shown} (from {origin}; {mode})"), value);
    if dir.starts_with("~") {
        found.problem("the engine does not expand ~ in the cache's path", "write $HOME in its place");
    } else if !dir.is_dir() {
        found.problem("the cache is not a folder that exists", format!("mkdir -p {}", shell_words::quote(&shown)));
    } else if !is_writable(&dir) || !is_executable(&dir) {
        found.problem(
            "the cache is not writable, so each directory keeps its own copy of what it lacks",
            "give this user write access",
        );
    }
    let holders = dir.canonicalize().map(|root| FileUser::under(&[&root])).unwrap_or_default();
    let text = holders.iter().map(FileUser::to_string).collect::<Vec<_>>().join(", ");
    let value: Vec<_> = holders
        .iter()
        .map(|holder| ShownHolder { pid: holder.process.pid.as_raw(), file: holder.file.to_string_lossy() })
        .collect();
    found.add_as("in use", "holders", if holders.is_empty() { "none" } else { &text }, value);
}

/// A run does without, so that is no problem.
fn show_journal(found: &mut Diagnosis, settings: &Settings) {
    let Some(dir) = &settings.journal else {
        found.add("journal", "none", Value::Null);
        return found.notes.push(
            "runs are not recorded, for `self recover` or `self stop`; set TFLEASH_JOURNAL to a folder".to_owned(),
        );
    };
    let tried = journal::file::create_dir(dir).and_then(|()| tempfile::tempfile_in(dir)?.write_all(b"\n"));
    let shown = dir.to_string_lossy();
    found.add("journal", &shown, ShownJournal { path: &shown, writable: tried.is_ok() });
    if let Err(error) = tried {
        found.notes.push(format!(
            "no journal can be written ({error}), so `self recover` and `self stop` find no run; \
             set TFLEASH_JOURNAL to a writable folder"
        ));
    }
}

fn check_orphans(found: &mut Diagnosis) {
    if !os::can_see_processes() {
        found.problem("processes cannot be listed, so no provider can be found", "mount /proc for this PID namespace");
    }
    let orphans: Vec<_> = reap::orphans().iter().map(provider::Provider::named).collect();
    let text = provider::list(&orphans);
    found.add("orphans", if orphans.is_empty() { "none" } else { &text }, &orphans);
    if !orphans.is_empty() {
        found.problem(format!("providers have outlived their engine: {text}"), "tfleash self reap");
    }
}

fn check_disconnect(found: &mut Diagnosis, settings: &Settings) -> bool {
    let verdict = disconnect::way();
    let text = match &verdict {
        _ if !settings.disconnect => "off".to_owned(),
        Ok(way) => format!("cutting a stuck provider off from the network is permitted, by {way}"),
        Err(error) => format!("not permitted ({error})"),
    };
    let way = verdict.as_ref().ok().copied();
    found.add("disconnect", &text, ShownDisconnect { enabled: settings.disconnect, permitted: way.is_some(), way });
    if settings.disconnect && verdict.is_err() && os::NAME == "linux" {
        let fix = "allow ptrace (docker run --cap-add SYS_PTRACE), or accept it with TFLEASH_DISCONNECT=off";
        found.problem(
            "a stuck provider cannot be cut off from the network here, so its resource can go missing from state",
            fix,
        );
    }
    settings.disconnect && verdict.is_ok()
}

fn show_host_and_ladders(found: &mut Diagnosis, settings: &Settings, disconnects: bool) {
    let host = Host::detect();
    let times = host.times(settings);
    let follows = host.follows_parent(settings);
    let text = format!(
        "{}; budget {}; overtime {}; follow parent {}",
        host.name,
        times.budget.map_or("none".to_owned(), span),
        times.overtime.map_or("none".to_owned(), span),
        if follows { "on" } else { "off" }
    );
    let [budget_ms, overtime_ms] = [times.budget, times.overtime].map(|time| time.map(|time| time.as_millis() as u64));
    found.add("host", &text, ShownHost { name: host.name, budget_ms, overtime_ms, follow_parent: follows });

    if supervise::lacks_budget(settings, &host) {
        found.notes.push(supervise::BUDGET_NOTE.to_owned());
    }

    let cancel = if times.needs_evidence { "the host's cancel" } else { "a SIGTERM" };
    found.lines.push(format!("cancel:     what tfleash does after {cancel}, and when, if the engine does not stop"));
    for (example, class) in
        [("apply", Class::Writes), ("test", Class::Test), ("plan", Class::Reads), ("show", Class::Deaf)]
    {
        let mut steps = Ladder::new(class, times)
            .rehearse(Cause::Signal(Signal::SIGTERM), |step| step != Step::Disconnect || disconnects);
        steps.retain(|&(_, at)| at < LONGEST);
        let text: Vec<String> = steps.iter().map(|&(step, at)| format!("{} {}", step_name(step), span(at))).collect();
        found.lines.push(format!("  {example:<10}{}", text.join(", ")));
        found.ladder.insert(example, steps.iter().map(Taken::from).collect());
    }
}

fn step_name(step: Step) -> &'static str {
    match step {
        Step::Interrupt => "interrupt",
        Step::Disconnect => "disconnect providers",
        Step::KillProviders => "kill providers",
        Step::Save => "let it finish",
        Step::SecondInterrupt => "second interrupt",
        Step::KillGroup => "kill it",
    }
}
