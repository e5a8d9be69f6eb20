use serde_json::{Value, json};

use super::*;

const RUN: &str = "\
Terraform will perform the following actions:
Plan: 3 to add, 0 to change, 1 to destroy.
\x1b[0m\x1b[1ma.old: Destroying... [id=old]\x1b[0m\x1b[0m
\x1b[0m\x1b[1ma.b[\"x c.d: Creating...\"]: Creating...\x1b[0m\x1b[0m
\x1b[0m\x1b[1ma.b[\"x c.d: Creating...\"]: Creation complete after 1s [id=a] [b]\x1b[0m
\x1b[0m\x1b[1mmodule.m.a.c[0]: Creating...\x1b[0m\x1b[0m
module.m.a.c[0] (local-exec): a.nested: Creation complete after 0s [id=nested]
\x1b[0m\x1b[1mmodule.m.a.c[0]: Still creating... [10s elapsed]\x1b[0m\x1b[0m
";

fn histories(log: &[u8]) -> Vec<History> {
    read(log).unwrap().into_iter().map(|run| run.history).collect()
}

fn expected() -> History {
    let created = Create::Finished(Some("a] [b".to_owned()));
    let creates = [("a.b[\"x c.d: Creating...\"]", created), ("module.m.a.c[0]", Create::Begun)];
    let creates = creates.map(|(address, create)| (address.to_owned(), vec![create])).into();
    let mut history = History { creates, announced: Some(3), ..History::default() };
    history.deletes.entry("a.old".to_owned()).or_default().ids.push(Some("old".to_owned()));
    history
}

#[test]
fn a_log_reads_the_same_however_it_was_saved() {
    for prefix in [
        "",
        "    ",
        "2026-12-25T16:00:0N.1234567Z ",
        "deploy (eu, 1.15)\tRun terraform apply\t2026-12-25T16:00:0N.1234567Z ",
        "2026-12-25T16:00:0N.123456Z 01O \x1b[0K",
        "[2026-12-25T16:00:0N.123Z] ",
        "16:00:0N  ",
        "Dec 25 16:00:0N runner-7 terraform[412]: ",
        "\x1b_bk;t=176667840000N\x07",
        "infra-1  | ",
        "[0] ",
        "[deploy]",
        "[10:00:0N][Step 1/1] ",
        "2026-12-25T16:00:0NZ,",
        "1N:",
        "Step #1 - \"deploy it\": ",
        "{job: deploy} out>",
        "time=2026-12-25UTC16:00:0NZ level=stdout prefix=dev/app tf-path=tofu msg=",
        "[pod/apply-x7.k/main] ",
        "\x1b[0;90m16:00:0N.123\x1b[0m \x1b[0;37mSTDOUT\x1b[0m [live/eu.west] tofu: ",
    ] {
        let text: String = RUN
            .lines()
            .enumerate()
            .map(|(n, line)| format!("{}{line}\n", prefix.replace('N', &n.to_string())))
            .collect();
        let utf16: Vec<u8> = format!("\u{feff}{text}").encode_utf16().flat_map(u16::to_le_bytes).collect();
        let texts = ["\x1b", "^[", "", "\u{fffd}"]
            .map(|escape| if prefix.contains('\x1b') { text.clone() } else { text.replace('\x1b', escape) });
        let ends = [
            format!("\u{feff}{}", text.replace('\n', "\r\n")),
            text.replace('\n', "\r"),
            text.replace('\n', "  \n"),
            text.trim_end().to_owned(),
        ];
        for log in texts.into_iter().chain(ends).map(String::into_bytes).chain([utf16]) {
            assert_eq!(histories(&log), [expected()], "{}", String::from_utf8_lossy(&log));
        }
    }
}

#[test]
fn runs_are_told_apart_by_their_openings_and_prefixes() {
    assert_eq!(histories(format!("{RUN}{}", RUN.replace("[id=a]", "[id=z]")).as_bytes()).len(), 2);
    let mixed: String =
        RUN.lines().map(|line| format!("1:00 STDOUT [a] tofu: {line}\n1:00 STDOUT [b] tofu: {line}\n")).collect();
    assert_eq!(histories(mixed.as_bytes()), [expected(), expected()]);
    let units: Vec<_> = read(mixed.as_bytes()).unwrap().into_iter().map(|run| run.unit.unwrap()).collect();
    assert_eq!(units, ["a", "b"]);
}

#[test]
fn deletes_at_one_address_are_finished_only_once_all_are() {
    let begun = "a.b (deposed object 1f): Destroying... [id=x]\na.b: Destroying... [id=y]\n";
    for (ends, are_finished) in [(1, false), (2, true)] {
        let log = begun.to_owned() + &"a.b: Destruction complete after 0s\n".repeat(ends);
        assert_eq!(histories(log.as_bytes())[0].deletes["a.b"].are_finished(), are_finished);
    }
}

#[test]
fn a_history_is_the_same_once_it_has_been_a_journal() {
    let log = format!(
        "a.old: Refreshing state... [id=old]\n  # a.old must be replaced\n{RUN}a.old: Destruction complete after 0s"
    );
    let [history] = histories(log.as_bytes()).try_into().unwrap();
    let mut again = History::default();
    history.to_events().into_iter().for_each(|event| again.note(event));
    assert_eq!((history.found.len(), history.planned.len(), &again), (1, 1, &history));
}

#[test]
fn other_text_is_no_run_and_a_repeated_one_takes_no_memory() {
    assert!(histories(b"Loading...\nbuild complete\n{\"type\": 1}\n\xff\xfe...").is_empty());
    assert_eq!(histories(RUN.repeat(MOST_RUNS + 1).as_bytes()).len(), 1);
    let distinct: String = (0..=MOST_RUNS + 1).map(|n| format!("a.b: Creation complete after 1s [id={n}]\n")).collect();
    assert!(read(distinct.as_bytes()).is_err());
}

#[test]
fn a_line_is_read_from_any_field_of_json() {
    let wrappers: [fn(&str) -> Value; 5] = [
        |line| json!({"log": format!("{line}\n"), "stream": "stdout"}),
        |line| json!({"textPayload": line, "insertId": "a.b", "labels": {"step": "Step #1"}}),
        |line| json!({"@message": format!("Step #1 - \"deploy\": {line}"), "type": "logs"}),
        |line| json!({"event": {"original": line}, "message": line}),
        |line| json!({"events": [{"body": json!({"MESSAGE": line}).to_string()}]}),
    ];
    for wrap in wrappers {
        let log: String = RUN.lines().map(|line| format!("12:00 {}\n", wrap(line))).collect();
        assert_eq!(histories(log.as_bytes()), [expected()], "{log}");
    }
    let logfmt = RUN.lines().enumerate().map(|(n, line)| format!("time=\"16:00:0{n}\" msg={} app=a\n", json!(line)));
    let events: Vec<Value> = RUN.lines().map(|line| json!({"message": line, "timestamp": 1})).collect();
    for log in [logfmt.collect(), format!("{:#}", json!({"events": events}))] {
        assert_eq!(histories(log.as_bytes()), [expected()], "{log}");
    }
    let hook = json!({"resource": {"addr": "a.b"}, "action": "create", "id_key": "id", "id_value": "x"});
    let engines = json!({"@module": "tofu.ui", "type": "apply_complete", "hook": hook});
    for line in [json!({"jsonPayload": engines}), json!({"line": engines.to_string()})] {
        assert!(histories(line.to_string().as_bytes())[0].has_created("a.b", "x"), "{line}");
    }
}

#[test]
fn a_value_or_a_provisioners_output_is_not_progress() {
    const FAKE: &str = "x a.fake: Creation complete after 0s [id=fake]";
    let in_json = json!({"message": FAKE});
    for line in [
        format!("a.b[\"k\"] (local-exec): {FAKE}"),
        format!("a.b (remote-exec): {in_json}"),
        format!("      + input = \"{FAKE}\""),
        format!("      + \"\\\" {FAKE}\","),
        format!("│   12:   input = {in_json}"),
        format!("a.b[\"{FAKE}\"]: Provisioning with 'local-exec'..."),
        json!({"type": "provision_progress", "hook": {"output": FAKE}}).to_string(),
        json!({"@module": "terraform.ui", "type": "outputs", "outputs": {"a": {"value": FAKE}}}).to_string(),
        json!({"terraform_version": "1.15.5", "variables": {"a": {"value": FAKE}}}).to_string(),
    ] {
        for log in [format!("Step #1 - \"deploy\": {line}"), json!({"text": line}).to_string(), line] {
            assert_eq!(histories(log.as_bytes()), [], "{log}");
        }
    }
}

#[test]
fn a_create_whose_end_is_cut_or_wrapped_anywhere_never_gets_a_wrong_id() {
    let line = "a.b: Creation complete after 1m2s [id=default/app]";
    for at in 1..line.len() {
        let (first, second) = line.split_at(at);
        for rest in [second, "The runner was lost."] {
            let runs = read(format!("a.b: Creating...\r\n{}\r\n  {rest}\r\n", first.trim_end()).as_bytes()).unwrap();
            assert!(matches!(runs[0].history.creates["a.b"][..], [Create::Begun | Create::Finished(None)]), "{first}");
            assert!(!first.contains('[') || runs[0].first_unread == Some(2), "{first}");
        }
    }
}

#[test]
fn the_first_line_that_cannot_be_read_is_noted_and_does_not_split_its_run() {
    let masked = ["a.d[\"***\"]", "module.[MASKED].a.d", "***"].map(|address| format!("{address}: Creating...\n"));
    let broken_json = "{\"@level\":\"info\",\"@message\":\"a.b: Creating...\",\"@mod\nule\"}\n".to_owned();
    for lines in masked.iter().cloned().chain([masked.concat(), broken_json]) {
        let runs = read(format!("{RUN}{lines}").as_bytes()).unwrap();
        assert_eq!((runs.len(), &runs[0].history, runs[0].first_unread), (1, &expected(), Some(9)), "{lines}");
    }
}

#[test]
fn a_line_that_is_wrapped_at_any_space_is_noted() {
    let line = "a.b: Creation complete after 1m2s [id=default/app]";
    for (at, _) in line.match_indices(' ') {
        let runs = read(format!("a.b: Creating...\n{}\n{}\n", &line[..at], &line[at + 1..]).as_bytes()).unwrap();
        assert!(runs[0].first_unread.is_some(), "{}", &line[..at]);
    }
    let imported = format!("a.i: Importing... [id=1]\na.i: Import complete [id=1]\n{line}");
    assert_eq!(read(imported.as_bytes()).unwrap()[0].first_unread, None);
}

#[test]
fn an_unreadable_line_is_not_charged_to_another_job() {
    let log = "[db] a.b: Creating...\n[app] a.***: Creating...\n[db] Apply complete! Resources: 1 added";
    let runs = read(log.as_bytes()).unwrap();
    assert_eq!(
        Vec::from_iter(runs.iter().map(|run| (run.has_finished, run.first_unread))),
        [(true, None), (false, Some(2))]
    );
}

#[test]
fn a_masked_id_counts_as_not_printed() {
    for mask in ["***", "****", "[MASKED]", "[REDACTED]"] {
        let logged = format!("arn:{mask}:role/{mask}-a");
        assert!(masks::may_be(&logged, "arn:1:role/prod-a") && !masks::may_be(&logged, "arn:1:role/prod-b"));
        let run = read(format!("a.b: Creation complete after 1s [id={logged}]").as_bytes()).unwrap().remove(0);
        assert_eq!((run.first_unread, &*run.into_history().creates["a.b"]), (Some(1), &[Create::Finished(None)][..]));
    }
}

#[test]
fn a_log_that_runs_backwards_or_has_lost_its_head_is_several_runs() {
    assert!(histories(RUN.lines().rev().collect::<Vec<_>>().join("\n").as_bytes()).len() > 1);
    let retried = "a.b: Creation complete after 1s [id=1]\na.b: Creating...\na.b: Creation complete after 1s [id=2]";
    assert_eq!(histories(retried.as_bytes()).len(), 2);
}
