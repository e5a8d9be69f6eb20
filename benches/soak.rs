//! `make soak`: seeded runs of real engines, each hit by a random fault at a random instant.
#![cfg_attr(not(target_os = "linux"), no_main)]
#![cfg(target_os = "linux")]

#[path = "../tests/soak/plan.rs"]
mod plan;
#[allow(dead_code, unused_imports, unused_macros)]
#[path = "../tests/support/mod.rs"]
mod support;
#[path = "../tests/soak/trial.rs"]
mod trial;

use std::collections::BTreeMap;
use std::ops::Range;
use std::process::ExitCode;
use std::sync::Mutex;

use clap::Parser;
use plan::Plan;
use trial::{Subject, Verdict};

#[derive(Parser)]
struct Args {
    /// How many seeds to run through tfleash
    #[arg(long, default_value_t = 1000)]
    runs: u64,
    /// How many of them to run on a bare engine and under tini too
    #[arg(long, default_value_t = 200)]
    compare: u64,
    /// The first seed
    #[arg(long, default_value_t = 0)]
    from: u64,
    /// Replay one seed, and show its log
    #[arg(long)]
    seed: Option<u64>,
    /// How many runs go on at once
    #[arg(long, default_value_t = 4)]
    jobs: usize,
    /// Cargo passes this
    #[arg(long, hide = true)]
    bench: bool,
}

fn main() -> ExitCode {
    let args = Args::parse();
    let (from, runs, compare) =
        args.seed.map_or((args.from, args.runs, args.compare.min(args.runs)), |seed| (seed, 1, 0));
    let wrapped = soak(Subject::Tfleash, from..from + runs, &args);
    let others = [Subject::Bare, Subject::Tini].map(|subject| soak(subject, from..from + compare, &args));
    let columns = [
        ("tfleash", &wrapped[..]),
        ("tfleash", &wrapped[..compare as usize]),
        ("bare", &others[0]),
        ("tini", &others[1]),
    ];
    print_table(&columns[..if compare == 0 { 1 } else { 4 }]);
    if wrapped.iter().all(|verdict| verdict.violations.is_empty()) { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}

/// The verdicts, in order of seed.
fn soak(subject: Subject, seeds: Range<u64>, args: &Args) -> Vec<Verdict> {
    let (seeds, verdicts) = (Mutex::new(seeds), Mutex::new(BTreeMap::new()));
    let next = || seeds.lock().unwrap().next().map(Plan::from_seed);
    let work = || {
        while let Some(plan) = next() {
            let verdict = trial::run(&plan, subject);
            if args.seed.is_some() || (subject == Subject::Tfleash && !verdict.violations.is_empty()) {
                println!(
                    "{:?} in {plan:?}\n{}\nreplay: make soak ARGS='--seed {}'\n",
                    verdict.violations, verdict.log, plan.seed
                );
            }
            let mut verdicts = verdicts.lock().unwrap();
            verdicts.insert(plan.seed, verdict);
            if verdicts.len() % 50 == 0 {
                eprintln!("{subject:?}: {} runs", verdicts.len());
            }
        }
    };
    std::thread::scope(|scope| (0..args.jobs).for_each(|_| drop(scope.spawn(work))));
    verdicts.into_inner().unwrap().into_values().collect()
}

fn print_table(columns: &[(&str, &[Verdict])]) {
    let mut rows: BTreeMap<(u8, String), Vec<u32>> = BTreeMap::new();
    for (column, (_, verdicts)) in columns.iter().enumerate() {
        let mut count = |order: u8, row: String, add: bool| {
            rows.entry((order, row)).or_insert_with(|| vec![0; columns.len()])[column] += u32::from(add)
        };
        for verdict in *verdicts {
            count(0, "runs".into(), true);
            verdict.coverage.iter().for_each(|what| count(0, format!("runs in which {what}"), true));
            count(1, "runs with a violation".into(), !verdict.violations.is_empty());
            verdict.violations.iter().for_each(|what| count(2, format!("- {what}"), true));
            count(3, "runs counted apart".into(), verdict.losses.is_some());
            verdict.losses.iter().flatten().for_each(|what| count(4, format!("- {what}"), true));
        }
    }
    println!("| | {} |", columns.iter().map(|column| column.0).collect::<Vec<_>>().join(" | "));
    println!("|---|{}", "--:|".repeat(columns.len()));
    for ((_, row), counts) in rows {
        println!("| {row} | {} |", counts.iter().map(u32::to_string).collect::<Vec<_>>().join(" | "));
    }
}
