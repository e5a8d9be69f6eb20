//! tfleash: a drop-in wrapper for `terraform` and `tofu` that stops cleanly and leaves nothing behind.
#![cfg_attr(not(test), no_main)]

mod cache;
mod commands;
mod config;
mod engine;
mod failure;
mod host;
mod invocation;
mod job;
mod journal;
mod message;
mod provider;
mod recover;
mod supervise;
mod sys;
mod user;

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::Command;

use cache::CacheGuard;
use config::Settings;
use engine::{Cancelled, Engine};
use failure::Failure;
use host::Host;
use invocation::{Invocation, Mode, Relay};
use job::Kind;
use journal::inputs::Inputs;
use journal::{Run, folder, report, summary};
use recover::Clearance;
use supervise::{Keeper, Side, Task};
use sys::process::Exit;

sys::entry::main!(start);

fn start(argv: Vec<OsString>) -> Exit {
    let invoked = Path::new(argv.first().map_or("tfleash".as_ref(), OsString::as_os_str));
    let result = match Mode::of(invoked, argv.get(1..).unwrap_or_default()) {
        Mode::Own(args) => commands::run(invoked, args),
        Mode::Script(args) => wrap_script(args),
        Mode::Engine(args) => wrap_engine(invoked, args),
    };
    result.unwrap_or_else(Failure::announce)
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
    let task = Task { run: run.clone(), command, name, relay: invocation.relay(), description };
    supervise(task, settings, |keeper, command| {
        if let Some(file) = invocation.saved_plan.as_ref().filter(|_| keeper.journal.record.has_journal) {
            keeper.journal.saved_plan = recover::saved_plan::events(&invocation.dir.join(file));
        }
        let pause = &mut |length| keeper.pause(length);
        let earlier = match settings.journal.as_deref().filter(|_| run.keeps_journal()) {
            Some(dir) => {
                folder::prune(dir);
                folder::wait_for_earlier(dir, &run, pause)
            }
            None => Ok(Vec::new()),
        };
        let Ok(mut dead_runs) = earlier.map(recover::Guard::new) else { return Ok(()) };
        match dead_runs.check(&run, invoked, invocation, pause) {
            Ok(Clearance::Given) => {}
            Ok(Clearance::Refused(failure)) => return Err(failure),
            Err(Cancelled) => return Ok(()),
        }
        let Ok(cache) = CacheGuard::prepare(settings.cache, invocation, engine, pause) else { return Ok(()) };
        let result = match cache {
            Some(cache) => run_on_cache(cache, keeper, command),
            None => keeper.run(command, None),
        };
        let record = &mut keeper.journal.record;
        if invocation.command == "console" && record.lock_may_be_held() {
            record.run.takes_lock = engine.console_may_lock();
        }
        for settled in dead_runs.finish(record) {
            settled.settle(&mut keeper.journal.copier);
        }
        result
    })
}

fn run_on_cache(mut cache: CacheGuard, keeper: &mut Keeper, mut command: Command) -> Result<(), Failure> {
    cache.redirect(&mut command);
    let started = match cache.may_be_waited_for() {
        true => keeper.run(command, Some(&mut |processes| cache.show_progress(processes))),
        false => keeper.run(command, None),
    };
    started.and(cache.finish(&mut keeper.journal.record))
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
    let task = Task { run, command, name: "keeper".as_ref(), relay: Relay::Nothing, description };
    supervise(task, settings, |keeper, command| {
        if let Some(dir) = &settings.journal {
            folder::prune(dir);
        }
        keeper.run(command, None)
    })
}

/// Splits into the front and the keeper, which does `work`. Whichever of the two sees the job out reports on it.
fn supervise(
    task: Task,
    settings: &Settings,
    work: impl FnOnce(&mut Keeper, Command) -> Result<(), Failure>,
) -> Result<Exit, Failure> {
    let host = &Host::detect();
    let (mut keeper, failure) = match supervise::split(task, settings, host)? {
        Side::Front(front) => match front.mirror() {
            Ok(exit) => return Ok(exit),
            Err(keeper) => (keeper, None),
        },
        Side::Keeper(mut keeper, command) => {
            let failure = work(&mut keeper, *command).err().map(Failure::announce);
            (keeper, failure)
        }
    };
    if let Some(exit) = keeper.journal.record.ended {
        return Ok(exit);
    }
    summary::summarise(&keeper.journal.record, host);
    keeper.wait_for_reader();
    let record = &keeper.journal.record;
    let exit = failure.unwrap_or(keeper.journal.record.exit());
    if let Some(path) = settings.report.as_ref().filter(|_| record.run.kind != Kind::Script) {
        report::append(path, record, exit);
    }
    Ok(keeper.finish(exit))
}

fn exec(command: Command) -> Failure {
    let program = PathBuf::from(command.get_program());
    Failure::cannot_run(&program, &sys::process::exec(command))
}
