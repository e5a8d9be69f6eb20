//! Each way of installing tfleash gives a binary that does the job, away from the checkout.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::{Command, Output};

use crate::cancel::signals::{assert_one_graceful_stop, mid_apply};
use crate::support::*;

cases! {
    One, Full: cargo_installs_it_from_git, cargo_installs_it_from_the_crate;
    One: the_archive_holds_it_with_its_licences_and_checksum, the_static_binary_names_no_path_of_this_machine;
    StandIn: the_jobs_budget_is_its_grace_period;
}

pub fn static_binary() -> PathBuf {
    let binary = repo().join("target/static/tfleash");
    if !binary.exists() {
        skip("the static binary is not built: run `make static`");
    }
    binary
}

pub fn assert_stops_an_apply_in_order(lab: &Lab, cmd: Cmd) {
    let backend = lab.prepare("slow");
    let run = mid_apply(cmd.args(["apply", "-auto-approve"]));
    assert!(backend.is_locked());
    run.signal(SIGTERM);
    assert_one_graceful_stop(lab, &backend, &run.wait().expect(1).out());
}

/// Runs a command that may compile, and so take longer than a lab's commands may.
#[track_caller]
fn output_of(command: &mut Command) -> Done {
    let Output { status, stdout, stderr } = command.output().unwrap();
    Done { status, stdout, err: String::from_utf8_lossy(&stderr).into_owned() }.expect(0)
}

/// Runs `command` with the user's own cargo set-up. The builds share their dependencies, so they take turns:
/// `cargo install` gives up its own lock before it has copied the binary.
#[track_caller]
pub fn build(command: &mut Command) {
    let dir = repo().join("target/install");
    fs::create_dir_all(&dir).unwrap();
    let turn = File::create(dir.join("turn")).unwrap();
    turn.lock().unwrap();
    // Cargo tells copies of a package apart only by their files' times, and would reuse another test's binary.
    output_of(cargo("clean --locked --package tfleash --target-dir").arg(&dir).current_dir(repo()));
    command.env("CARGO_TARGET_DIR", dir).env("CARGO_TERM_COLOR", "never");
    command.env("CARGO_PROFILE_DEV_DEBUG", "false").env("CARGO_INCREMENTAL", "0");
    assert_has(&output_of(command).err, "Compiling tfleash");
}

/// It yields to the tests that measure time.
fn cargo(args: &str) -> Command {
    let mut command = Command::new("nice");
    command.arg(env!("CARGO")).args(args.split(' '));
    command
}

fn cargo_install(lab: &Lab) -> Command {
    let mut command = cargo("install --locked --debug --root");
    command.arg(lab.path("installed")).current_dir(lab.path("work"));
    command
}

/// This is the last commit, without the changes since.
fn cargo_installs_it_from_git(lab: &Lab) {
    if !repo().join(".git").exists() {
        skip("this is not a git checkout");
    }
    let head = output_of(Command::new(tool("git")).args(["rev-parse", "HEAD"]).current_dir(repo())).out();
    build(cargo_install(lab).args(["--git", &format!("file://{}", repo().display()), "--rev", head.trim()]));
    assert_stops_an_apply_in_order(lab, lab.cmd(lab.path("installed/bin/tfleash")));
}

fn cargo_installs_it_from_the_crate(lab: &Lab) {
    let name = concat!("tfleash-", env!("CARGO_PKG_VERSION"));
    output_of(cargo("package --locked --allow-dirty --no-verify --target-dir").arg(lab.path("")).current_dir(repo()));
    lab.cmd("tar").args(["-xzf", &format!("package/{name}.crate")]).dir("").ok();
    build(cargo_install(lab).arg("--path").arg(lab.path(name)));
    assert_stops_an_apply_in_order(lab, lab.cmd(lab.path("installed/bin/tfleash")));
}

fn dist<'a>(lab: &'a Lab, binary: &Path) -> Cmd<'a> {
    lab.cmd(repo().join("packaging/dist")).args([binary, &lab.path("dist")])
}

fn the_archive_holds_it_with_its_licences_and_checksum(lab: &Lab) {
    dist(lab, &static_binary()).ok();
    let name = format!("tfleash-{}-linux-{}", env!("CARGO_PKG_VERSION"), std::env::consts::ARCH);
    let checked = lab.cmd("sha256sum").args(["--check", &format!("{name}.tar.gz.sha256")]).dir("dist").ok();
    assert_eq!(checked.out(), format!("{name}.tar.gz: OK\n"));
    let listing = lab.cmd("tar").args(["-xvzf", &format!("{name}.tar.gz")]).dir("dist").ok().out();
    let files = ["", "LICENSE-APACHE", "LICENSE-MIT", "NOTICES", "README.md", "tfleash"];
    assert_eq!(listing, files.map(|file| format!("{name}/{file}\n")).concat());
    let notices = lab.read(format!("dist/{name}/NOTICES"));
    for part in
        ["\nclap_builder v", "\nencoding_rs v", "WHATWG", "The GNU C Library", "GNU LESSER GENERAL PUBLIC LICENSE"]
    {
        assert!(notices.contains(part), "{part}");
    }
    assert_stops_an_apply_in_order(lab, lab.cmd(lab.path(format!("dist/{name}/tfleash"))));
}

fn the_static_binary_names_no_path_of_this_machine(_: &Lab) {
    let text = String::from_utf8_lossy(&fs::read(static_binary()).unwrap()).into_owned();
    assert!(text.contains("crates/clap_builder-"), "the dependencies' paths are not remapped");
    for path in [&format!("{}/", repo().display()), "/.cargo/", "/.rustup/", "registry/src/"] {
        assert!(!text.contains(path), "the binary names {path}");
    }
}

/// The value of the one line in a YAML file that has `key`.
pub fn yaml_value(text: &str, key: &str) -> String {
    let values: Vec<&str> = text.lines().filter_map(|line| line.trim().strip_prefix(key)?.strip_prefix(": ")).collect();
    assert_eq!(values.len(), 1, "{key} in:\n{text}");
    values[0].trim_matches('\'').to_owned()
}

fn the_jobs_budget_is_its_grace_period(lab: &Lab) {
    let job = fs::read_to_string(repo().join("examples/kubernetes-job.yaml")).unwrap();
    let grace: u64 = yaml_value(&job, "terminationGracePeriodSeconds").parse().unwrap();
    let budget = yaml_value(job.split_once("- name: TFLEASH_BUDGET\n").unwrap().1.lines().next().unwrap(), "value");
    let doctor = lab.scripted("echo Terraform v1.5.7", "self doctor --json").env("TFLEASH_BUDGET", budget).run();
    assert_eq!(doctor.json()["host"]["budget_ms"], grace * 1000);
}
