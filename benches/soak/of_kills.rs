//! `make soak ARGS='--kills N'`: seeded total kills of an apply, each with what follows it.

use std::collections::BTreeSet;
use std::process::ExitCode;
use std::sync::Mutex;
use std::time::Instant;

use crate::kills::Kill;
use crate::kills::evidence::Evidence;
use crate::kills::judge::Ending;
use crate::kills::plan::{KillPlan, Reaction};
use crate::{Args, support};

pub fn soak(seeds: std::ops::Range<u64>, args: &Args) -> ExitCode {
    if args.list {
        seeds.for_each(|seed| println!("{:?}", KillPlan::from_seed(seed)));
        return ExitCode::SUCCESS;
    }
    let is_replay = seeds.end - seeds.start == 1;
    let api = support::Api::shared();
    let began = Instant::now();
    let (queue, done) = (Mutex::new(seeds), Mutex::new(Vec::new()));
    let next = || queue.lock().unwrap().next();
    let work = || {
        while let Some(seed) = next() {
            let kill = Kill::of_seed(&api, seed);
            if is_replay || !kill.violations.is_empty() {
                println!("{kill}");
            }
            let mut done = done.lock().unwrap();
            done.push(kill);
            if done.len() % 10 == 0 {
                let failed = done.iter().filter(|kill| !kill.violations.is_empty()).count();
                eprintln!("{} kills in {} s, {failed} with a violation", done.len(), began.elapsed().as_secs());
            }
        }
    };
    std::thread::scope(|scope| (0..args.jobs).for_each(|_| drop(scope.spawn(work))));
    support::Api::stop_shared();
    let kills = done.into_inner().unwrap();
    print_kills(&kills);
    if kills.iter().all(|kill| kill.violations.is_empty()) { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}

fn print_kills(kills: &[Kill]) {
    println!("| | journal | terminal | copy | log | nothing |\n|---|--:|--:|--:|--:|--:|");
    let row = |name: &str, count: &dyn Fn(&Kill) -> usize| {
        let sums = Evidence::ALL.map(|evidence| {
            kills.iter().filter(|kill| kill.plan.evidence == evidence).map(count).sum::<usize>().to_string()
        });
        println!("| {name} | {} |", sums.join(" | "));
    };
    row("seeds", &|_| 1);
    row("- in which the lock was first freed by hand", &|kill| (kill.plan.reaction != Reaction::Recover).into());
    row("applies that were cut short", &|kill| kill.was_cut_short.into());
    row("- with no wait for tfleash to read", &|kill| (kill.was_cut_short && kill.plan.is_sudden).into());
    row("- with an object whose create is not in the journal", &|kill| kill.outran_its_journal.into());
    row("- and the journal did not say that it may be behind", &|kill| {
        (kill.outran_its_journal && !kill.was_in_a_burst).into()
    });
    row("kills that left an object out of state", &|kill| (kill.unsaved > 0).into());
    row("kills after which tfleash refused a command", &|kill| kill.was_refused.into());
    row("whole, with nothing for a person to decide", &|kill| (kill.ending == Ending::Whole).into());
    row("whole after `--unlock=ID`", &|kill| (kill.ending == Ending::WholeAfterLockId).into());
    row("whole after `--in-flight`", &|kill| (kill.ending == Ending::WholeAfterInFlight).into());
    row("compared with an undisturbed run", &|kill| kill.was_compared.into());
    row("named to a person", &|kill| (kill.ending == Ending::Named).into());
    row("- and an object had leaked", &|kill| (kill.ending == Ending::Named && kill.leaked > 0).into());
    row("kills with a violation", &|kill| (kill.ending == Ending::Violated).into());
    for violation in kills.iter().flat_map(|kill| &kill.violations).collect::<BTreeSet<_>>() {
        row(&format!("- {}", violation.text()), &|kill| kill.violations.contains(violation).into());
    }
}
