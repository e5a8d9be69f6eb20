//! tfleash: a drop-in wrapper for `terraform` and `tofu` that stops cleanly and leaves nothing behind.
//!
//! This file wires the parts together. `docs/architecture.md` is the map.
#![cfg_attr(not(test), no_main)]

// The core, which runs around every command.
mod cancel;
mod config;
mod engine;
mod failure;
mod host;
mod invocation;
mod message;
mod provider;
mod supervise;
mod sys;
mod user;

// What is attached to it. The core names none of these.
mod cache;
mod commands;
mod journal;
mod recover;

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use cache::{CacheGuard, CacheUse};
use cancel::{Kind, RunCommand};
use config::Settings;
use engine::Engine;
use failure::{Failure, OWN_ERROR};
use host::Host;
use invocation::{Invocation, Mode, Relay, Subcommand};
use journal::inputs::Inputs;
use journal::{Birth, Copier, Journal, Run, folder, report, summary};
use supervise::{Caller, Event, Setup, Side, Task};
use sys::process::Exit;

type Keeper = supervise::Keeper<Journal>;

sys::entry::main!(start);

fn start(argv: Vec<OsString>) -> Exit {
    let invoked = Path::new(argv.first().map_or("tfleash".as_ref(), OsString::as_os_str));
    let result = match Mode::of(invoked, argv.get(1..).unwrap_or_default()) {
        Mode::Own(args) => commands::run(invoked, args),
        Mode::Script(args) => wrap_script(args),
        Mode::Engine(args) => wrap_engine(invoked, args),
    };
    result.unwrap_or_else(|failure| failure.announce().unwrap_or(Exit::Code(OWN_ERROR)))
}

fn wrap_engine(invoked: &Path, args: &[OsString]) -> Result<Exit, Failure> {
    let settings = &Settings::from_env()?;
    message::set_level(settings.log);
    let engine = &Engine::find(invoked, args, settings.binary.as_deref())?;
    let command = engine.command(args);
    let invocation = Invocation::parse(args, Path::new(""), |name| std::env::var_os(name));
    let Some(invocation) = &invocation.filter(|_| !settings.off && !engine.is_already_supervised()) else {
        return Err(exec(command));
    };
    config::warn_of_misspelt();
    let kind = if engine.is_direct { Kind::Direct(invocation.class) } else { Kind::Shim(invocation.class) };
    let mut run = Run::of_engine(settings.job.clone(), kind, invocation, engine.label());
    run.inputs =
        settings.journal.as_ref().and(invocation.change()).map(|_| Inputs::of(Path::new(&run.dir), invocation));
    let name = if engine.is_direct { engine.file_name() } else { engine.label().as_ref() };
    let description = supervise::of_invocation(invocation, Path::new(&run.dir));
    let task = Task { kind, command, engine: engine.label(), name, relay: invocation.relay() };

    supervise(task, description, run.clone(), settings, |keeper, command, cache_use| {
        let journal = &mut keeper.events.listener;
        if let Some(file) = invocation.saved_plan.as_ref().filter(|_| journal.record.has_journal) {
            journal.saved_plan = recover::saved_plan::events(&invocation.dir.join(file));
        }
        let pause = &mut |length| keeper.pause(length);
        let mut earlier = Vec::new();
        if let Some(dir) = settings.journal.as_deref().filter(|_| run.keeps_journal()) {
            folder::prune(dir);
            earlier = folder::wait_for_earlier(dir, &run, pause)?;
        }
        let mut dead_runs = recover::Guard::new(earlier);
        dead_runs.check(&run, invoked, invocation, pause)?;

        let result = match CacheGuard::prepare(settings.cache, invocation, engine, pause)? {
            Some(cache) => run_on_cache(cache, keeper, command, cache_use),
            None => run_to_the_end(keeper, command),
        };
        let journal = &mut keeper.events.listener;
        journal.look_around(|| engine.console_may_lock());
        dead_runs.finish(&journal.record).iter().for_each(|settled| settled.settle(&mut journal.copier));
        result
    })
}

fn run_to_the_end(keeper: &mut Keeper, command: Command) -> Result<(), Failure> {
    keeper.start(command)?;
    keeper.run_for(None);
    Ok(())
}

fn run_on_cache(
    mut cache: CacheGuard,
    keeper: &mut Keeper,
    mut command: Command,
    cache_use: &mut Option<CacheUse>,
) -> Result<(), Failure> {
    const PROGRESS_INTERVAL: Duration = Duration::from_millis(200);
    let orphans = cache.take_orphans();
    if !orphans.is_empty() {
        keeper.note(Event::Swept(orphans));
    }
    cache.redirect(&mut command);
    let started = keeper.start(command);
    while let Some(processes) = keeper.run_for(cache.may_be_waited_for().then_some(PROGRESS_INTERVAL)) {
        cache.show_progress(&processes);
    }
    let collected;
    (*cache_use, collected) = cache.finish(&keeper.events.status);
    started.and(collected)
}

fn wrap_script(args: &[OsString]) -> Result<Exit, Failure> {
    let settings = &Settings::from_env()?;
    message::set_level(settings.log);
    let (program, args) =
        args.split_first().ok_or_else(|| Failure::own("`--` needs a command: tfleash -- ./deploy.sh"))?;
    let mut command = Command::new(program);
    command.args(args);
    if settings.off {
        return Err(exec(command));
    }
    let misspelt = config::warn_of_misspelt();
    if !misspelt.is_empty() {
        command.env(config::WARNED_VARIABLE, misspelt.join(" "));
    }
    let run = Run::of_script(settings.job.clone());
    let description = supervise::of_script(Path::new(&run.dir));
    let task =
        Task { kind: Kind::Script, command, engine: "the engine", name: "keeper".as_ref(), relay: Relay::Nothing };
    supervise(task, description, run, settings, |keeper, command, _| {
        if let Some(dir) = &settings.journal {
            folder::prune(dir);
        }
        run_to_the_end(keeper, command)
    })
}

/// Splits into the front and the keeper, which does `work`. Whichever of the two sees the job out reports on it.
fn supervise(
    mut task: Task,
    description: RunCommand,
    mut run: Run,
    settings: &Settings,
    work: impl FnOnce(&mut Keeper, Command, &mut Option<CacheUse>) -> Result<(), Failure>,
) -> Result<Exit, Failure> {
    let host = &Host::detect();
    let script = supervise::check_in(description)?;
    let copier = Copier::start(settings.journal_copy.as_deref().filter(|_| run.state.is_some()));
    let mut setup = Setup::new(&mut task, script, settings, host);
    run.followed = setup.ancestors.iter().map(|ancestor| Birth::from(ancestor.process())).collect();
    run.shows_progress &= setup.reads_stdout();
    let journal = Journal::new(run, setup.caller, settings.journal.as_deref(), copier);
    // `self stop` waits for a run in overtime, and finds it by its own journal or by its script's.
    if !journal.record.has_journal && setup.caller == Caller::Outside {
        setup.limits.times.overtime = None;
    }

    let mut cache_use = None;
    let (mut keeper, failure) = match setup.fork(task, journal)? {
        Side::Front(front) => match front.mirror() {
            Ok(exit) => return Ok(exit),
            Err(mut keeper) => {
                if let Some(exit) = keeper.events.status.ended {
                    return Ok(exit);
                }
                let failure = look_after_dead_keeper(&mut keeper);
                (keeper, failure)
            }
        },
        Side::Keeper(mut keeper, command) => {
            keeper.events.listener.begin();
            let failure = work(&mut keeper, *command, &mut cache_use).err().and_then(Failure::announce);
            (keeper, failure)
        }
    };
    summary::summarise(&keeper.events.listener.record, host);
    keeper.wait_for_reader();
    let record = &keeper.events.listener.record;
    let exit = failure.unwrap_or(keeper.events.status.exit());
    if let Some(path) = settings.report.as_ref().filter(|_| record.run.kind != Kind::Script) {
        report::append(path, record, cache_use, exit);
    }
    Ok(keeper.finish(exit))
}

/// Returns the way to exit, if that is not the engine's.
fn look_after_dead_keeper(keeper: &mut Keeper) -> Option<Exit> {
    keeper.events.listener.look_around(|| true);
    // The cache's private folder is gone with the keeper, and with that the providers that an `init` has installed.
    let is_init = keeper.events.listener.record.run.command == Subcommand::Init;
    let status = &keeper.events.status;
    (is_init && status.stopping.lost_keeper && status.exit() == Exit::Code(0)).then_some(Exit::Code(OWN_ERROR))
}

fn exec(command: Command) -> Failure {
    let program = PathBuf::from(command.get_program());
    Failure::cannot_run(&program, &sys::process::exec(command))
}
