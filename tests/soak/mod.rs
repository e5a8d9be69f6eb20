//! A few seeds of each soak. `make soak` runs the long ones from the same parts.

mod cancels;
mod inits;
mod kills;

use crate::support::*;
use cancels::verdict::Verdict;
use inits::trial::Comparison;
use kills::Kill;

cases! {
    One, Timed: seeds_12_to_17_break_no_promise, seeds_18_to_23_break_no_promise, four_total_kills_lose_nothing,
        four_inits_are_no_worse_than_bare;
    One, Full: seeds_24_to_29_break_no_promise, seeds_30_to_35_break_no_promise;
}

fn soak(seeds: std::ops::Range<u64>) {
    let failures: Vec<_> = seeds.map(Verdict::of_seed).filter(|it| !it.is_clean()).map(|it| it.to_string()).collect();
    assert!(failures.is_empty(), "\n{}", failures.join("\n"));
}

fn seeds_12_to_17_break_no_promise(_: &Lab) {
    soak(12..18);
}

fn seeds_18_to_23_break_no_promise(_: &Lab) {
    soak(18..24);
}

fn seeds_24_to_29_break_no_promise(_: &Lab) {
    soak(24..30);
}

fn seeds_30_to_35_break_no_promise(_: &Lab) {
    soak(30..36);
}

fn four_total_kills_lose_nothing(_: &Lab) {
    let api = Api::shared();
    // Late kills on both engines, with a journal, a terminal, a copy and a log.
    let kills = [58, 24, 18, 40].map(|seed| Kill::of_seed(&api, seed));
    kills.iter().for_each(|kill| assert!(kill.violations.is_empty(), "\n{kill}"));
    assert!(kills.iter().any(|kill| kill.unsaved > 0), "no kill left an object out of state");
}

fn four_inits_are_no_worse_than_bare(_: &Lab) {
    for comparison in [5, 6, 9, 13].map(Comparison::of_seed) {
        assert!(comparison.violations().is_empty(), "{comparison}");
        // These can all succeed, so that two runs which fail alike do not pass.
        assert_eq!(comparison.wrapped.validated, comparison.setting.jobs, "{comparison}");
    }
}
