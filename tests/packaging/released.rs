//! What worked with the first release, commit 548963d, still does. Its cache files are tested in `cache/init.rs`.

use crate::support::*;

cases! {
    One: the_first_releases_command_lines_and_settings_work, the_first_releases_report_is_added_to_and_keeps_its_keys;
}

/// As that release wrote it.
const LINE: &str = r#"{"cache":null,"cause":"SIGTERM","command":"apply","duration_ms":25541,"exit_code":124,"in_flight":[{"action":"create","address":"a.b","elapsed_ms":22772}],"lock_may_be_held":false,"outcome":"forced","reaped":[{"name":"terraform-provider-x","pid":7}],"signal":null,"started_at":"2026-12-25T10:01:51.415Z","steps":[{"at_ms":5196,"step":"interrupt"}],"version":1}"#;

/// `new` has each key of `old`, with a value of the same kind.
#[track_caller]
fn assert_keeps(new: &Value, old: &Value) {
    assert_eq!(std::mem::discriminant(new), std::mem::discriminant(old), "{new} against {old}");
    match old {
        Value::Object(keys) => keys.iter().for_each(|(key, old)| assert_keeps(new.get(key).expect(key), old)),
        Value::Array(items) => items.iter().take(1).for_each(|old| assert_keeps(&new[0], old)),
        _ => {}
    }
}

fn the_first_releases_report_is_added_to_and_keeps_its_keys(lab: &Lab) {
    lab.write("report.jsonl", format!("{LINE}\n"));
    let _backend = lab.prepare("stuck");
    let run = lab.wrapped("apply -auto-approve").envs("TFLEASH_GRACE=0 TFLEASH_DISCONNECT=off").spawn_until("stuck");
    run.signal(SIGTERM);
    run.wait().expect(124);
    let [old, new] = lab.reports().try_into().unwrap();
    assert!(lab.read("report.jsonl").starts_with(LINE));
    assert_keeps(&new, &old);
    assert!(["version", "cause", "outcome", "exit_code"].iter().all(|key| new[key] == old[key]), "{new}");
}

fn the_first_releases_command_lines_and_settings_work(lab: &Lab) {
    lab.use_cache();
    lab.job("work", "");
    let settings = "TFLEASH_GRACE=3m TFLEASH_KILL_AFTER=10s TFLEASH_BUDGET=never TFLEASH_TIMEOUT=1h TFLEASH_FOLLOW_PARENT=off \
                    TFLEASH_DISCONNECT=on TFLEASH_CACHE=protect TFLEASH_LOG=normal TFLEASH_OFF=no";
    let run = |args: &str| lab.wrapped(args).envs(settings).in_namespace().ok();
    for args in ["init", "-- terraform plan", "self help", "self version", "self reap --dry-run", "self cache list"] {
        assert_eq!(run(args).err, "", "{args}");
    }
    run("self install ../links");
    let package = json!({"package": "", "size": 0, "last_use": ""});
    assert_keeps(
        &run("self cache list --json --dir ../cache").json(),
        &json!({"cache": "", "size": 0, "packages": [package]}),
    );
    let pruned = run("self cache prune --older-than 0s --max-size 5GB --dry-run --json").json();
    assert_keeps(&pruned, &json!({"dry_run": true, "removed": [package], "kept": [], "size": 0}));
    let doctor = json!({
        "tfleash": "", "engine": {"path": "", "version": ""}, "cache": {"path": "", "from": "", "mode": "", "may_break": false},
        "holders": [], "orphans": [], "disconnect": {"enabled": true, "permitted": true}, "problems": [],
        "host": {"name": "", "budget_ms": null, "follow_parent": false}, "ladder": {"apply": [{"step": "", "at_ms": 0}]},
    });
    assert_keeps(&run("self doctor --json").json(), &doctor);
}
