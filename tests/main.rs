//! tfleash's behaviour, through the built binary. One folder for each part, one file for each behaviour,
//! and a test's name states a promise.
//!
//! A test with `@ENGINE` in its name runs a real engine. One that cannot run here is reported as ignored,
//! with the reason, and fails if `CI=true`.
#![cfg_attr(not(target_os = "linux"), no_main)]
#![cfg(target_os = "linux")]

#[macro_use]
mod support;

mod cache;
mod cancel;
mod commands;
mod hosts;
mod packaging;
mod recover;
mod soak;

/// Runs the tests of these files together.
macro_rules! pass {
    ($($($file:ident)::+),* $(,)?) => {{
        let mut trials = Vec::new();
        $(trials.extend($($file)::+::cases().into_iter().flat_map(|case| case.trials(&[$(stringify!($file)),+].join("::"))));)*
        libtest_mimic::run(&libtest_mimic::Arguments::from_args(), trials)
    }};
}

fn main() -> std::process::ExitCode {
    // The slowest come first, so that the others fill the time that those spend waiting.
    let most = pass! {
        recover::aws, recover::undisturbed, recover::repair, recover::lost_runner, cache::parallel, cache::places, cancel::forcing,
        packaging::shipping, cancel::kubernetes, cancel::script, cancel::script_matrix, hosts::terragrunt, hosts::container, cancel::state,
        cache::kills, cache::faults, cache::init, cache::config, cache::holders, cache::prune, cache::releases,
        cancel::output, cancel::terminal, cancel::crash, cancel::shims, cancel::held, cancel::runs, cancel::takeover,
        cancel::callers, cancel::jobs, cancel::alone, cancel::disconnect, cancel::known, cancel::carrying_on,
        cancel::letting_go, cancel::keeper_alone, cancel::launchers, cancel::next_step, cancel::other_signals,
        cancel::statuses, cancel::traps,
        recover::logs, recover::kubernetes, recover::dead_run, recover::lock, recover::plans, recover::terragrunt,
        recover::journal, recover::state_names,
        packaging::action, packaging::released, hosts::pid1,
        commands::report, commands::doctor_and_install, commands::passthrough, commands::finding, commands::settings,
    };
    // These play a host that keeps its times, so they do not share the machine with compilers and servers.
    let timed = pass! { hosts::overtime, hosts::replays, hosts::coder, soak, cancel::signals };
    if most.has_failed() { most.exit_code() } else { timed.exit_code() }
}
