//! The GitHub action installs tfleash and names the job, and its post step stops that job's runs alone.

mod job;

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::process::Command;
use std::time::Duration;

pub use job::Job;
use job::metadata;

use crate::cancel::signals::mid_apply;
use crate::packaging::shipping::{assert_stops_an_apply_in_order, build};
use crate::support::*;

cases! {
    One, Full: the_action_builds_tfleash_from_its_own_checkout;
    One: a_slow_upload_is_finished_when_act_exits;
    StandIn: the_action_fetches_the_release_of_its_ref_and_checks_it, the_action_takes_a_given_binary_whatever_its_name,
        the_action_warns_of_a_node_wrapper, the_action_says_what_it_lacks, a_second_use_keeps_the_jobs_name,
        the_users_settings_win_and_stay_text, journals_go_home_if_they_can, the_post_step_stops_only_its_own_jobs_runs,
        the_post_step_fails_no_job;
}

/// A job whose `tofu` is the stand-in.
fn with_stand_in(lab: &Lab) -> Job<'_> {
    lab.script("engines/tofu", &format!("exec {:?} \"$@\"", lab.engine.path));
    Job::new(lab)
}

fn the_action_builds_tfleash_from_its_own_checkout(lab: &Lab) {
    let job = Job::with_engine(lab);
    // The real cargo, but with its debug profile, whose dependencies the other tests have built.
    let cargo = format!("HOME=$USER_HOME PATH=$USER_PATH exec nice {:?} \"$@\" --debug", env!("CARGO"));
    lab.script("engines/cargo", &cargo);
    let users = |name: &str| std::env::var_os(name).unwrap_or_default();
    let step = job.main().env("INPUT_BINARY", "").env("USER_PATH", users("PATH")).env("USER_HOME", users("HOME"));
    let step = step.command();
    // The step's variables, on top of those that cargo needs from the user.
    let mut command = Command::new(step.get_program());
    command.args(step.get_args()).current_dir(lab.path("work")).env_remove("TFLEASH_BINARY");
    command.envs(step.get_envs().filter_map(|(name, value)| Some((name, value?))));
    build(&mut command);
    assert_stops_an_apply_in_order(lab, job.step(lab.engine.name()));
}

fn the_action_takes_a_given_binary_whatever_its_name(lab: &Lab) {
    let job = Job::new(lab);
    lab.script("engines/tofu", "echo engine \"$@\"");
    let name = "-a b'\"$(>injected)";
    let given = lab.install(&tfleash(), Path::new("work").join(name));
    fs::set_permissions(given, fs::Permissions::from_mode(0o644)).unwrap();
    let done = job.main().env("INPUT_BINARY", name).ok();
    assert_eq!(done.err, "");
    assert_lacks(&done.out(), "::warning");
    assert!(!lab.path("work/injected").exists());

    let bin = job.temp.join("tfleash/bin");
    assert_eq!(Path::new(&job.values("OUTPUT")["path"]), bin.join("tfleash"));
    assert!(!bin.join("terraform").exists(), "an engine that is not installed has a link");
    for name in ["tofu", "tfleash"] {
        assert_eq!(job.step(name).args(["plan"]).ok().out(), "engine plan\n");
    }
    assert_eq!(lab.reports().len(), 2);
}

fn the_action_warns_of_a_node_wrapper(lab: &Lab) {
    for name in ["terraform", "tofu"] {
        lab.install(&lab.write("wrapper", "#!/usr/bin/env node\n"), format!("engines/{name}"));
        lab.script(&format!("engines/{name}-bin"), "");
        let out = Job::new(lab).main().ok().out();
        assert_has(&out, &format!("::warning title=tfleash::{name} is its setup action's Node wrapper"));
        assert_has(&out, &format!("`{name}_wrapper: false`"));
    }
}

fn the_action_says_what_it_lacks(lab: &Lab) {
    let job = Job::new(lab);
    lab.link(tool("env"), "no bash/env");
    lab.write("work/foreign", b"\x7fELF");
    for (name, value, advice) in [
        ("INPUT_BINARY", "", "install Rust first"),
        ("INPUT_BINARY", "missing", "names no file"),
        ("INPUT_BINARY", "foreign", "does not run on this machine"),
        ("INPUT_OVERTIME", "soon", "the input `overtime` is not valid"),
        ("INPUT_OVERTIME", "2m\nINJECTED=1", "the input `overtime` is not valid"),
        ("INPUT_OVERTIME", "2m", "must come after the step that installs terraform or tofu"),
        ("RUNNER_OS", "Windows", "use a Linux or macOS runner"),
        ("PATH", lab.path("no bash").to_str().unwrap(), "could not start bash"),
    ] {
        let out = job.main().env(name, value).run().expect(1).out();
        assert!(out.starts_with("::error title=tfleash::"), "{out}");
        assert_has(&out, advice);
        assert_eq!(lab.read(job.temp.join("PATH")) + &lab.read(job.temp.join("ENV")), "");
        assert_eq!(job.post().ok().out(), "");
    }
}

fn a_second_use_keeps_the_jobs_name(lab: &Lab) {
    let job = with_stand_in(lab);
    job.main().ok();
    let first = job.values("ENV");
    assert!(first["TFLEASH_JOB"].starts_with("owner/stack/7/1/deploy/"), "{first:?}");
    assert_eq!(first["TFLEASH_OVERTIME"], "2m");
    job.main().env("HOME", lab.mkdir("another home")).ok();
    assert_eq!(job.values("ENV"), first);
}

fn the_users_settings_win_and_stay_text(lab: &Lab) {
    let job = with_stand_in(lab);
    let text = "mine $(>injected)\nEOF\nINJECTED<<EOF\n1\nEOF";
    job.main().env("TFLEASH_JOB", text).envs("TFLEASH_JOURNAL=off INPUT_OVERTIME=90").ok();
    assert_eq!(
        json!(job.values("ENV")),
        json!({"TFLEASH_JOB": text, "TFLEASH_JOURNAL": "off", "TFLEASH_OVERTIME": "90"})
    );
    assert!(!lab.path("work/injected").exists());
}

fn journals_go_home_if_they_can(lab: &Lab) {
    for (name, value, folder) in [
        ("HOME", lab.path("home"), Some("home/.local/state/tfleash")),
        ("XDG_STATE_HOME", lab.path("state"), Some("state/tfleash")),
        ("XDG_STATE_HOME", lab.write("a file", ""), None),
        ("HOME", lab.path("missing"), None),
        ("HOME", "".into(), None),
        ("TFLEASH_JOURNAL", ".journal".into(), Some("work/.journal")),
    ] {
        let job = with_stand_in(lab);
        job.main().env(name, value).ok();
        let expected = folder.map_or(job.temp.join("tfleash/journal"), |folder| lab.path(folder));
        assert_eq!(Path::new(&job.values("ENV")["TFLEASH_JOURNAL"]), expected);
    }
    assert_eq!(lab.path("state/tfleash").metadata().unwrap().permissions().mode() & 0o777, 0o700);
    assert!(!lab.path("missing").exists());
}

/// Two legs of a matrix, on two runners that share a home. Each step has a home of its own.
fn the_post_step_stops_only_its_own_jobs_runs(lab: &Lab) {
    let jobs = [(); 2].map(|()| with_stand_in(lab));
    let start = |job: &Job, dir: &str| {
        job.main().ok();
        job.step("tofu").args(["apply"]).env("HOME", lab.mkdir(dir)).dir(dir).spawn_until("ready")
    };
    let runs = [start(&jobs[0], "first"), start(&jobs[1], "second")];
    for (ended, (job, run)) in jobs.iter().zip(runs).enumerate() {
        assert!(run.top.is_alive() && lab.reports().len() == ended, "{}", run.text());
        assert_has(&job.post().ok().out(), "interrupted (`tfleash self stop`)");
        run.wait();
        assert_eq!(lab.report()["job"], job.values("ENV")["TFLEASH_JOB"]);
    }
}

fn the_post_step_fails_no_job(lab: &Lab) {
    assert_eq!(metadata("post-if"), "always()");
    let job = with_stand_in(lab);
    job.main().ok();
    assert_eq!(job.post().ok().out(), "no runs to stop\n");
    let warning = "::warning title=tfleash::`tfleash self stop` failed";
    assert_has(&job.post().env("TFLEASH_JOB", "").ok().out(), &format!("{warning} (status 125)"));
    fs::remove_dir_all(job.temp.join("tfleash")).unwrap();
    assert_has(&job.post().ok().out(), warning);
}

const WORKFLOW: &str = r#"
on: push
jobs:
  deploy:
    runs-on: host
    steps:
      - run: cp -R "$LAB/action" .
      - uses: ./action
        with:
          binary: BINARY
      - run: cd "$LAB/work" && ENGINE apply -auto-approve; echo done
"#;

/// On SIGINT act kills the step at once, and then runs the post steps.
fn a_slow_upload_is_finished_when_act_exits(lab: &Lab) {
    let backend = lab.prepare("slow");
    for file in ["action.yml", &metadata("main"), &metadata("post"), "packaging/action/install"] {
        lab.install(&repo().join(file), Path::new("action").join(file));
    }
    let workflow = WORKFLOW.replace("ENGINE", lab.engine.name()).replace("BINARY", &format!("{:?}", tfleash()));
    lab.write("work/.github/workflows/deploy.yml", workflow);
    lab.link(&lab.engine.path, Path::new("engines").join(lab.engine.name()));
    lab.link(tool("node"), "engines/node");
    let act = lab
        .cmd(tool("act"))
        .args("-P host=-self-hosted --no-cache-server --action-offline-mode --container-daemon-socket -".split(' '))
        .env("ACT_DISABLE_VERSION_CHECK", "1")
        .env("PATH", format!("{}:/usr/bin:/bin", lab.path("engines").display()))
        .unset("TFLEASH_BINARY");

    let run = mid_apply(act);
    backend.set_uploads(Uploads::Held);
    run.signal(SIGINT);
    let run = run.wait_until("the upload", |_| backend.is_holding_an_upload());
    std::thread::sleep(Duration::from_secs(10));
    assert!(run.top.is_alive() && backend.is_locked(), "{}", run.text());
    backend.set_uploads(Uploads::Accepted);
    let done = run.wait();
    backend.assert_saved_and_unlocked();
    assert_eq!(lab.steps(), ["interrupt"], "{done:?}");
    assert_has(&done.out(), "): interrupted (");
}

fn the_action_fetches_the_release_of_its_ref_and_checks_it(lab: &Lab) {
    let (server, tag) = (tiny_http::Server::http("127.0.0.1:0").unwrap(), concat!("v", env!("CARGO_PKG_VERSION")));
    let (url, site) = (format!("http://{}", server.server_addr()), lab.path("site"));
    let release = site.join("owner/tfleash/releases/download").join(tag);
    let binary = crate::packaging::shipping::static_binary();
    let archive = lab.cmd(repo().join("packaging/dist")).args([&binary, &release]).ok().out();
    std::thread::spawn(move || {
        for request in server.incoming_requests() {
            let file = fs::read(site.join(&request.url()[1..]));
            let status = if file.is_ok() { 200 } else { 404 };
            let _ = request.respond(tiny_http::Response::from_data(file.unwrap_or_default()).with_status_code(status));
        }
    });
    let install = |reference: &str| {
        let job = with_stand_in(lab);
        let names =
            format!("GITHUB_SERVER_URL={url} GITHUB_ACTION_REPOSITORY=owner/tfleash GITHUB_ACTION_REF={reference}");
        (job.main().env("INPUT_BINARY", "").envs(&names).run(), fs::read(job.temp.join("tfleash/bin/tfleash")).ok())
    };
    let (done, installed) = install(tag);
    assert!(done.status.success() && installed == fs::read(binary).ok(), "{done:?}");
    assert_has(&install("main").0.expect(1).out(), "cargo is not on PATH");
    fs::write(archive.trim_end(), "damaged").unwrap();
    let (done, installed) = install(tag);
    assert_has(&done.expect(1).out(), "does not have its SHA-256");
    assert_eq!(installed, None);
}
