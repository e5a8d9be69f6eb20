//! tfleash: a drop-in wrapper for `terraform` and `tofu` that stops cleanly and leaves nothing behind.
#![cfg_attr(not(test), no_main)]

mod cache;
mod commands;
mod config;
mod engine;
mod failure;
mod host;
mod invocation;
mod ladder;
mod message;
mod provider;
mod report;
mod rescue;
mod supervise;
mod sys;

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::Command;

use config::Settings;
use engine::Engine;
use failure::Failure;
use host::Host;
use invocation::{Invocation, Mode};
use ladder::{Ladder, Times};
use report::Record;
use supervise::run::Run;
use supervise::{Side, script};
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
    let mut command = engine.command(args);
    let invocation = Invocation::parse(args, |name| std::env::var_os(name));
    let Some(invocation) = &invocation.filter(|_| !settings.off && !engine.is_already_supervised()) else {
        return Err(exec(command));
    };

    let host = Host::detect();
    let record = &mut Record::begin(invocation);
    let checked_in = script::check_in();
    let write_report = |record: &Record, exit: Exit| {
        settings.report.iter().for_each(|path| report::append(path, record, exit));
        exit
    };
    let mut keeper = match supervise::split(engine.file_name(), settings, &host)? {
        Side::Keeper(keeper) => keeper,
        Side::Front(front) => {
            return Ok(front.mirror().unwrap_or_else(|crash| {
                record.note_keeper_death(crash.exit, crash.engine_was_running);
                record.note_sweep(crash.reaped);
                provider::remove_dead_sockets(record.started_at);
                let exit = write_report(record, crash.exit);
                supervise::last_words(|| report::summarise(record, invocation, engine, &host));
                exit
            }));
        }
    };

    let mut started = Ok(());
    match cache::Guard::prepare(settings.cache, invocation, engine, &mut |length| keeper.pause(length)) {
        Ok(guard) => {
            guard.iter().for_each(|guard| guard.redirect(&mut command));
            let ladder = Ladder::new(invocation.class, Times::new(settings, &host));
            started = Run { keeper: &mut keeper, engine, invocation, settings, record }.supervise(command, ladder);
            guard.into_iter().for_each(|guard| guard.finish(record));
        }
        Err(cause) => record.note_cancel(Default::default(), cause.into()),
    }
    let exit = started.map_or_else(Failure::announce, |()| {
        report::summarise(record, invocation, engine, &host);
        keeper.drain().into_iter().for_each(|cause| record.note_cancel(Default::default(), cause.into()));
        record.exit(keeper.lost_output())
    });
    write_report(record, exit);
    drop(checked_in);
    Ok(keeper.finish(exit))
}

fn wrap_script(args: &[OsString]) -> Result<Exit, Failure> {
    // The deadline is each inner run's own.
    let settings = Settings { timeout: None, ..Settings::from_env()? };
    message::set_level(settings.log);
    let (program, args) =
        args.split_first().ok_or_else(|| Failure::own("`--` needs a command: tfleash -- ./deploy.sh"))?;
    let mut command = Command::new(program);
    command.args(args);
    if settings.off {
        return Err(exec(command));
    }
    let name = Path::new(program).file_name().unwrap_or(program);
    Ok(match supervise::split(name, &settings, &Host::detect())? {
        Side::Front(front) => front.mirror().unwrap_or_else(|crash| crash.exit),
        Side::Keeper(mut keeper) => {
            let exit = script::run(&mut keeper, command, &settings).unwrap_or_else(Failure::announce);
            keeper.finish(exit)
        }
    })
}

fn exec(command: Command) -> Failure {
    let program = PathBuf::from(command.get_program());
    Failure::cannot_run(&program, &sys::process::exec(command))
}
