//! A journal from another node shows what was created there, and proves nothing about the lock.

use super::machine::{AT_THE_GATE, Machine, text_in};
use super::{assert_recovered, lock_id, quoted_after};
use crate::support::*;

cases! {
    Modern: another_node_recovers_from_the_volume_once_it_is_told_the_lock, a_live_run_on_another_node_is_left_alone;
    One: with_no_lock_a_person_names_the_dead_run;
    One, Slow: a_lock_with_no_journal_is_released_and_its_run_is_unknown;
}

/// Two nodes with the module `killed`. Only the first waits at its gate.
struct Cluster<'a> {
    lab: &'a Lab,
    first: Machine<'a>,
    second: Machine<'a>,
}

impl<'a> Cluster<'a> {
    fn new(lab: &'a Lab, backend: &str) -> Self {
        let first = Machine::new(lab, "node-1", "killed", backend);
        Self { lab, first, second: Machine::new(lab, "node-2", "killed", backend).with_open_gate() }
    }

    fn journals(&self) -> String {
        text_in(&self.lab.path("volume"))
    }

    fn on_second(&self, args: &str) -> Cmd<'a> {
        self.second.wrapped(args).env("TFLEASH_JOURNAL", self.lab.path("volume"))
    }

    fn apply_until_the_gate(&self) -> Run {
        let apply = self.first.wrapped("apply -auto-approve").env("TFLEASH_JOURNAL", self.lab.path("volume"));
        let run = apply.spawn_until("waiting").wait_for("gate: Reading");
        run.wait_until("the journal", |_| {
            self.journals().split(AT_THE_GATE).nth(1).is_some_and(|rest| rest.contains("false"))
        })
    }

    /// Returns the output of the apply that the first node was running.
    fn lose_the_first(&self, backend: &Backend) -> String {
        let run = self.apply_until_the_gate();
        self.lab.kill_everything();
        // On a busy machine the engine may have had time to save some.
        backend.forget_state();
        run.text()
    }

    #[track_caller]
    fn assert_apply_has_nothing_to_do(&self) {
        let applied = self.on_second("apply -auto-approve").ok();
        assert_has(&applied.out(), "0 added, 0 changed, 0 destroyed");
        assert_eq!(applied.err, "");
    }
}

fn another_node_recovers_from_the_volume_once_it_is_told_the_lock(lab: &Lab) {
    let backend = Backend::start();
    let cluster = Cluster::new(lab, &backend.config());
    let output = cluster.lose_the_first(&backend);
    let lock = backend.lock();
    assert_has(lock["Who"].as_str().unwrap(), "@node-1");

    let said = cluster.on_second("self recover --unlock").run().expect(1).out();
    assert_eq!((backend.lock(), backend.state()), (lock, Vec::new()));
    let unlock = format!("self recover --unlock={}", lock_id(&backend));
    assert_has(&said, &format!("is dead:\n  tfleash {unlock}\n"));

    cluster.on_second(&unlock).ok();
    assert_recovered(&backend, &output);
    cluster.assert_apply_has_nothing_to_do();
    assert_eq!(cluster.journals(), "");
}

fn a_live_run_on_another_node_is_left_alone(lab: &Lab) {
    let backend = Backend::start();
    let cluster = Cluster::new(lab, &backend.config());
    let live = cluster.apply_until_the_gate();
    let lock = backend.lock();

    // A file's lock does not reach the other nodes of every kind of volume.
    lab.shell("cp -r $LAB/volume $LAB/volume-with-no-locks").ok();
    let journal = text_in(&lab.path("volume-with-no-locks"));
    for volume in ["volume", "volume-with-no-locks"] {
        let second = |args: &str| cluster.second.wrapped(args).env("TFLEASH_JOURNAL", lab.path(volume));
        assert_eq!(second("plan -lock=false").ok().err, "");
        // It is the engine that refuses this one, as it would bare.
        let refused = second("apply -auto-approve").run().expect(1);
        assert_has(&refused.err, "Error acquiring the state lock");
        assert_lacks(&refused.err, "an earlier apply");
        assert_lacks(&second("self recover --unlock").run().expect(1).out(), "imported");
        assert_eq!(backend.lock(), lock);
    }
    assert!(cluster.journals().starts_with(&journal));
    assert_eq!(text_in(&lab.path("volume-with-no-locks")), journal);

    // One that waits for the lock gets it in its turn.
    let earlier = backend.runs_refused();
    let waiting = cluster.on_second("apply -auto-approve -lock-timeout=5m").spawn();
    let waiting = waiting.wait_until("its wait", |_| backend.runs_refused() > earlier);
    lab.processes().iter().filter(|process| process.name == "sleep").for_each(|gate| gate.signal(SIGKILL));
    let (output, waited) = (live.wait().expect(0).out(), waiting.wait().expect(0));
    assert_has(&waited.out(), "0 added, 0 changed, 0 destroyed");
    assert_eq!((waited.err, cluster.journals()), (String::new(), String::new()));
    assert_recovered(&backend, &output);
}

fn with_no_lock_a_person_names_the_dead_run(lab: &Lab) {
    let backend = Backend::start();
    let config = format!("terraform {{\n backend \"http\" {{\n address = {:?}\n }}\n}}\n", backend.url());
    let cluster = Cluster::new(lab, &config);
    let output = cluster.lose_the_first(&backend);

    let said = cluster.on_second("self recover").run().expect(1).out();
    assert_eq!(backend.state(), b"");
    cluster.on_second(&format!("self recover {}", quoted_after(&said, "if it is dead, run this again with "))).ok();
    assert_recovered(&backend, &output);
    cluster.assert_apply_has_nothing_to_do();
}

fn a_lock_with_no_journal_is_released_and_its_run_is_unknown(lab: &Lab) {
    let backend = Backend::start();
    let cluster = Cluster::new(lab, &backend.config());
    let output = cluster.lose_the_first(&backend);
    std::fs::remove_dir_all(lab.path("volume")).unwrap();

    // The doubt outlasts the lock.
    for unlock in [&format!("--unlock={}", lock_id(&backend)), ""] {
        let said = cluster.on_second(&format!("self recover {unlock}")).run().expect(1).out();
        assert_has(&said, "give its log with --log, or look by name with --existing");
        assert_eq!((backend.is_locked(), backend.state()), (false, Vec::new()));
    }
    cluster.on_second("self recover --log").args([lab.write("job.log", &output)]).ok();
    assert_recovered(&backend, &output);
    cluster.assert_apply_has_nothing_to_do();
}
