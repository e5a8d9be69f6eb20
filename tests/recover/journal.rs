//! The journal is private and bounded, and nothing that is wrong with it harms a run.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use crate::cancel::status_and_stop::{journals, runs};
use crate::support::*;

cases! {
    One: a_journal_is_private_and_holds_no_secret_of_the_backend;
    StandIn: a_run_needs_no_home_and_no_room, damaged_journals_are_passed_over, the_number_of_journals_is_bounded,
        a_journal_is_bounded_in_size, a_journal_of_format_1_opens_whole, a_journals_folder_is_found_as_people_name_it, root_leaves_a_home_to_its_owner;
}

const CREATES: &str = "echo 'a.b: Creating...'; echo 'a.c: Creating...'; echo 'a.c: Creation complete after 1s [id=c]'";

/// Leaves the journal of a run that was killed outright.
fn kill_a_run(lab: &Lab, lines: &str) {
    let _run = lab.scripted(&format!("{lines}; echo done; exec sleep 300"), "apply").spawn().wait_for("done\n");
    lab.kill_everything();
}

fn a_journal_is_private_and_holds_no_secret_of_the_backend(lab: &Lab) {
    let backend = Backend::start();
    lab.module("slow", "work");
    lab.write("work/backend.tf", backend.config());
    let name_with = |password: &str| {
        lab.bare(&format!("init -reconfigure -backend-config=username=u -backend-config=password={password}")).ok();
        let run =
            lab.wrapped("apply -auto-approve").under(["sh", "-c", "umask 0; exec \"$@\"", "sh"]).spawn_until("waiting");
        let [journal] = journals(lab).try_into().unwrap();
        let modes =
            [&*journal, journal.parent().unwrap()].map(|it| it.metadata().unwrap().permissions().mode() & 0o777);
        assert_eq!(modes, [0o600, 0o700]);
        let text = fs::read_to_string(&journal).unwrap();
        assert!(text.contains("\"http\"") && !text.contains(password) && !text.contains("127.0.0.1"), "{text}");
        run.signal(SIGTERM);
        run.wait();
        backend.forget_state();
        journal.to_str().unwrap().rsplit('.').nth(1).unwrap().to_owned()
    };
    assert_eq!(name_with("hunter2"), name_with("hunter3"), "a new password does not make it another state");
}

fn a_run_needs_no_home_and_no_room(lab: &Lab) {
    let engine = lab.script("engine", &format!("{CREATES}; exit 3"));
    for (set_up, has_note) in [
        ("unset HOME", true),
        ("HOME=$LAB/missing", true),
        ("mount -t tmpfs -o ro none $HOME", true),
        ("mount -t tmpfs -o size=4k none $HOME; cat /dev/zero >$HOME/all 2>/dev/null", true),
        ("touch $HOME/file; export TFLEASH_JOURNAL=$HOME/file", true),
        ("true", false),
    ] {
        let with =
            |line: &str| lab.shell(&format!("{set_up}; {line}")).env("TFLEASH_BINARY", &engine).in_namespace().run();
        let done = with("$TFLEASH apply").expect(3);
        assert_eq!((done.out().lines().count(), &*done.err), (3, ""), "{set_up}");
        let notes = with("$TFLEASH self doctor --json").json()["notes"].to_string();
        assert_eq!(notes.contains("TFLEASH_JOURNAL"), has_note, "{set_up}: {notes}");
    }
    assert!(!lab.path("missing").exists());
}

fn damaged_journals_are_passed_over(lab: &Lab) {
    kill_a_run(lab, CREATES);
    let [journal] = journals(lab).try_into().unwrap();
    let whole = fs::read(&journal).unwrap();
    let named = |time: u32| {
        journal.with_file_name(format!(
            "{time}-1.{}",
            journal.to_str().unwrap().split_once("tfleash/").unwrap().1.split_once('.').unwrap().1
        ))
    };
    lab.cmd("mkfifo").args([named(1)]).ok();
    lab.mkdir(named(2));
    lab.link("/dev/zero", named(3));
    fs::File::create(named(4)).unwrap().set_len(50 << 30).unwrap();

    // That need not be the last line: 250 ms later the journal notes that it has caught up.
    let completed = String::from_utf8_lossy(&whole).find("completed").unwrap();
    fs::write(&journal, &whole[..completed]).unwrap();
    assert_eq!(runs(lab)[0]["in_flight"].as_array().unwrap().len(), 2, "only the cut line is lost");
    for seed in 0..60 {
        let (mut rng, mut bytes) = (fastrand::Rng::with_seed(seed), whole.clone());
        for _ in 0..rng.u8(1..6) {
            let at = rng.usize(..bytes.len());
            drop(bytes.splice(
                at..=at,
                rng.choice([&b"9"[..], b"99999999999", b"\n", b"\xff", b"\"", b""]).unwrap().to_vec(),
            ));
        }
        fs::write(&journal, bytes).unwrap();
        assert!(runs(lab).len() <= 1, "seed {seed}");
        assert_eq!(lab.wrapped("plan").env("TFLEASH_BINARY", "/bin/echo").ok().out(), "plan\n", "seed {seed}");
    }
}

fn the_number_of_journals_is_bounded(lab: &Lab) {
    kill_a_run(lab, CREATES);
    let [dead] = journals(lab).try_into().unwrap();
    let settled = fs::read_to_string(&dead).unwrap() + "{\"at_ms\":9,\"event\":{\"child_ended\":{\"code\":0}}}\n";
    for time in 0..150 {
        fs::write(dead.with_file_name(format!("f{time:03}-1.0.jsonl")), &settled).unwrap();
    }
    let foreign =
        ["notes.txt", "2026-09-01.jsonl", "0-1.0.jsonl"].map(|name| lab.write(dead.with_file_name(name), "{}\n"));
    lab.cmd("touch").args(["-d", "2020-01-01"]).args(&foreign).ok();
    assert_lacks(&lab.scripted("true", "plan").ok().err, "nobody has dealt with");
    assert!(journals(lab).len() <= 100 && dead.exists() && foreign.iter().all(|file| file.exists()));

    let piled = (0..120).map(|time| lab.write(dead.with_file_name(format!("e{time:03}-1.0.jsonl")), lab.read(&dead)));
    let piled: Vec<_> = piled.collect();
    assert_has(&lab.scripted("true", "plan").ok().err, "121 dead runs that nobody has dealt with");
    assert!(piled.iter().all(|file| file.exists()));
}

fn a_journal_is_bounded_in_size(lab: &Lab) {
    kill_a_run(lab, "yes \"a.$(printf %0900d 0): Still creating...\" | head -n 40000");
    assert!(journals(lab)[0].metadata().unwrap().len() < 33 << 20);
    assert_eq!(runs(lab)[0]["state"], "dead");
}

/// Every kind of line that format 1 has. Later releases have to read it as it stands.
fn a_journal_of_format_1_opens_whole(lab: &Lab) {
    let text = fs::read_to_string(repo().join("fixtures/journals/journal-1.jsonl")).unwrap();
    let hostname = nix::unistd::gethostname().unwrap();
    lab.write(
        "home/.local/state/tfleash/19b56000000-40.0123456789abcdef.jsonl",
        text.replace("HOSTNAME", hostname.to_str().unwrap()),
    );
    let expected = json!({
        "run": "19b56000000-40", "state": "dead", "command": "apply", "dir": "/srv/network", "workspace": "blue",
        "job": "7", "pid": 40, "started_at": "2026-01-01T00:00:00.000Z",
        "in_flight": [{"address": "pod.b", "action": "create", "elapsed_ms": 8000}],
    });
    assert_eq!(runs(lab), [expected]);
    let said = lab.wrapped("self stop").envs("TFLEASH_JOB=7").ok().out();
    for part in [
        "forced (SIGTERM), status 124",
        "tofu ended after killing the providers",
        "too many open files",
        "lock may still be held",
        "errored.tfstate",
    ] {
        assert_has(&said, part);
    }
}

fn a_journals_folder_is_found_as_people_name_it(lab: &Lab) {
    let folder = |env: &str| {
        lab.scripted("echo Terraform v1.5.7", "self doctor --json").envs(env).run().json()["journal"]["path"].clone()
    };
    assert_eq!(folder("XDG_STATE_HOME=relative"), json!(lab.path("home/.local/state/tfleash")));
    assert_eq!(folder(&format!("XDG_STATE_HOME={}", lab.path("xdg").display())), json!(lab.path("xdg/tfleash")));
    assert_eq!(folder("TFLEASH_JOURNAL='~/Runs'"), json!(lab.path("home/Runs")));
    for word in ["off", "OFF", "false", "none", "0"] {
        assert_eq!(folder(&format!("TFLEASH_JOURNAL={word}")), Value::Null, "{word}");
    }
}

fn root_leaves_a_home_to_its_owner(lab: &Lab) {
    if std::os::unix::fs::chown(lab.path("home"), Some(60001), None).is_err() {
        skip("only root can give a folder away");
    }
    lab.scripted("true", "plan").ok();
    let owner = |dir: &str| std::os::unix::fs::MetadataExt::uid(&lab.path(dir).metadata().unwrap());
    assert_eq!(["home/.local", "home/.local/state", "home/.local/state/tfleash"].map(owner), [60001; 3]);
}
