//! One run of the soak: start a job, hit it with its fault, and look at what is left.

use std::collections::HashMap;
use std::io::{PipeReader, PipeWriter, Read, Write};
use std::os::fd::AsFd;
use std::sync::Mutex;
use std::thread::sleep;
use std::time::{Duration, Instant};

use nix::poll::{PollFd, PollFlags, poll};

use super::plan::{Fault, Job, Part, Plan, Target};
use crate::support::*;

/// As a host would, the soak kills the top process this long after it has cancelled the job.
const HOST_KILLS_AFTER: Duration = Duration::from_secs(10);
/// By then the whole run has to be over.
const BOUND: Duration = Duration::from_secs(40);

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Subject {
    Tfleash,
    Bare,
    #[allow(dead_code, reason = "only `make soak` compares")]
    Tini,
}

pub struct Verdict {
    pub violations: Vec<&'static str>,
    /// `Some` if the fault itself killed the engine or the keeper, or interrupted the engine twice: what the
    /// state then lost is listed here, and is no violation.
    pub losses: Option<Vec<&'static str>>,
    /// What shows that the run was a real trial.
    pub coverage: Vec<&'static str>,
    pub log: String,
}

const FINISHED: &str = "time_static.done: Creation complete";

#[derive(Clone, Copy, PartialEq)]
enum Ending {
    ByItself,
    Killed,
    Never,
}

struct Trial<'a> {
    plan: &'a Plan,
    subject: Subject,
    lab: &'a Lab,
    /// Where the bystanders live, out of the fault's reach.
    outside: &'a Lab,
}

pub fn run(plan: &Plan, subject: Subject) -> Verdict {
    let [lab, outside] = &[(); 2].map(|()| Lab::new(Engine::real(&plan.engine)));
    Trial { plan, subject, lab, outside }.run()
}

impl Trial<'_> {
    fn run(&self) -> Verdict {
        let instant = self.usual_length().mul_f64(self.plan.instant);
        let backend = self.prepare();
        let (bystander, _its_stderr) = self.bystander();
        let (run, mut reader) = self.start();
        reader.read_for(instant);
        let has_target = match self.plan.fault {
            Fault::Kill(part) | Fault::StopAndContinue(part) => self.find(&run, part).is_some(),
            _ => true,
        };
        let has_landed = has_target && run.top.is_alive();
        let (is_excused, others) = self.inflict(&run, &mut reader);
        let ending = self.see_out(&run, &mut reader);

        let cache = self.lab.path("cache");
        let others_failed = others.into_iter().map(Run::wait).filter(|other| !other.status.success()).count();
        let left = self.lab.processes();
        let log = format!("{}{}{}left: {left:?}", reader.text(), run.text(), self.lab.read("report.jsonl"));
        let is_harmless = matches!(self.plan.fault, Fault::StopAndContinue(_) | Fault::OtherInits) && !self.is_stuck();
        let mut violations = that_hold([
            ("the run did not end", ending == Ending::Never),
            ("the host had to kill it", ending == Ending::Killed),
            ("a process is left", !left.is_empty()),
            ("a bystander was harmed", !bystander.top.is_alive() || !self.lab.path("bystander").exists()),
            ("another init failed", others_failed > 0),
            ("a cache entry is not whole", !packages_in(&cache).iter().all(|package| is_whole(&cache, package))),
            (
                "a job that nobody stopped failed",
                is_harmless && ending == Ending::ByItself && !run.wait().status.success(),
            ),
        ]);
        let losses = self.state_losses(backend.as_ref(), &log);
        violations.extend(losses.iter().filter(|_| !is_excused));
        let coverage = that_hold([
            ("the fault found its target alive", has_landed),
            ("a resource was seen to finish", log.contains(FINISHED)),
        ]);
        Verdict { violations, losses: is_excused.then_some(losses), coverage, log }
    }

    /// Measured once for each engine and job, on a bare run with no fault.
    fn usual_length(&self) -> Duration {
        static KNOWN: Mutex<Option<HashMap<String, Duration>>> = Mutex::new(None);
        let key = format!("{} {:?}", self.plan.engine, self.plan.job);
        let known = KNOWN.lock().unwrap().get_or_insert_default().get(&key).copied();
        known.unwrap_or_else(|| {
            let lab = &Lab::new(self.lab.engine.clone());
            let rehearsal = Trial { lab, subject: Subject::Bare, ..*self };
            let _backend = rehearsal.prepare();
            let ((run, mut reader), began) = (rehearsal.start(), Instant::now());
            while run.top.is_alive() && !lab.path("work/stuck").exists() {
                reader.read_for(Duration::from_millis(5));
            }
            let length = began.elapsed().mul_f64(if self.is_stuck() { 1.5 } else { 1.0 });
            *KNOWN.lock().unwrap().get_or_insert_default().entry(key).or_insert(length)
        })
    }

    fn is_stuck(&self) -> bool {
        matches!(self.plan.job, Job::StuckApply | Job::StuckPlan)
    }

    fn prepare(&self) -> Option<Backend> {
        let (lab, source) = (self.lab, "registry.terraform.io/hashicorp");
        lab.use_cache();
        let cached = if self.plan.job == Job::Init { &["time"][..] } else { &["time", "external"] };
        let originals = cached.iter().map(|name| tools().join("unpacked").join(source).join(name));
        lab.cmd("cp").args(["-r"]).args(originals).args([lab.mkdir(format!("cache/{source}"))]).ok();

        lab.module(if self.is_stuck() { "stuck" } else { "slow" }, "work");
        let backend = (!self.plan.has_local_state).then(Backend::start);
        backend.iter().for_each(|backend| drop(lab.write("work/backend.tf", backend.config())));
        if self.plan.job != Job::Init {
            lab.bare("init").envs("TF_PLUGIN_CACHE_MAY_BREAK_DEPENDENCY_LOCK_FILE=1").ok();
        }
        backend
    }

    /// Another run's provider, running from the cache, and a link to its package as its directory has.
    fn bystander(&self) -> (Run, PipeReader) {
        let cache = self.lab.path("cache");
        let package = cache.join(packages_in(&cache).pop().unwrap());
        let binary =
            self.lab.link(&package, "bystander").canonicalize().unwrap().join("terraform-provider-time_v0.14.0");
        let (reader, writer) = std::io::pipe().unwrap();
        let cookie = "TF_PLUGIN_MAGIC_COOKIE=d602bf8f470bc67ca7faa0386276bbdd4330efaf76d1a219cb4d6991ca9872b2";
        (self.outside.cmd(binary).envs(cookie).stream(2, writer).spawn().wait_for("|grpc"), reader)
    }

    fn command<'a>(&self, lab: &'a Lab, args: &str) -> Cmd<'a> {
        match self.subject {
            Subject::Tfleash => lab.wrapped(args).envs("TFLEASH_GRACE=2s"),
            Subject::Bare => lab.bare(args),
            Subject::Tini => lab.bare(args).under_tini(),
        }
    }

    fn start(&self) -> (Run, Reader) {
        let args = match self.plan.job {
            Job::Init => "init -no-color",
            Job::Apply => "apply -no-color -auto-approve -var seconds=0.3",
            Job::StuckApply => "apply -no-color -auto-approve",
            Job::StuckPlan => "plan -no-color -var phase=plan",
        };
        let (pipe, writer) = std::io::pipe().unwrap();
        let run = self.command(self.lab, args).stream(1, writer.try_clone().unwrap()).spawn();
        (run, Reader { pipe: Some(pipe), writer, is_stalled: false, bytes: Vec::new() })
    }

    fn find(&self, run: &Run, part: Part) -> Option<Proc> {
        let depth = match (part, self.subject) {
            (Part::Provider, _) => return self.lab.providers().pop(),
            (Part::Front, _) | (_, Subject::Bare) => 0,
            (_, Subject::Tini) | (Part::Keeper, _) => 1,
            (Part::Engine, _) => 2,
        };
        (0..depth).try_fold(run.top.clone(), |parent, _| parent.children().into_iter().next())
    }

    /// Returns whether the state is excused, and the other inits that were started.
    fn inflict(&self, run: &Run, reader: &mut Reader) -> (bool, Vec<Run>) {
        let send = |signal, target| match target {
            Target::Pid => run.signal(signal),
            Target::Group => run.signal_group(signal),
            Target::Everyone => self.lab.processes().iter().for_each(|process| process.signal(signal)),
        };
        let (mut is_excused, mut others) = (false, Vec::new());
        // For every subject, the excused seeds are those that are excused for tfleash.
        match self.plan.fault {
            Fault::Signal(signal, target) => send(signal, target),
            Fault::Repeat(signal, target, gap) => {
                send(signal, target);
                reader.read_for(gap);
                send(signal, target);
                is_excused = target == Target::Everyone && signal != SIGHUP;
            }
            Fault::Kill(part) => {
                self.find(run, part).inspect(|process| process.signal(SIGKILL));
                is_excused = matches!(part, Part::Keeper | Part::Engine);
            }
            Fault::StopAndContinue(part) => {
                let process = self.find(run, part).inspect(|process| process.signal(SIGSTOP));
                reader.read_for(Duration::from_millis(300));
                process.inspect(|process| process.signal(SIGCONT));
            }
            Fault::CloseReader => reader.pipe = None,
            Fault::StallReader => {
                reader.stall();
                sleep(Duration::from_millis(300));
                run.signal(SIGTERM);
            }
            Fault::OtherInits => {
                for dir in ["one", "two"] {
                    self.outside.module("slow", dir);
                    others.push(
                        self.command(self.outside, "init")
                            .dir(dir)
                            .env("TF_CLI_CONFIG_FILE", self.lab.path("config.tfrc"))
                            .spawn(),
                    );
                }
            }
        }
        (is_excused, others)
    }

    /// Plays the host until the run is over.
    fn see_out(&self, run: &Run, reader: &mut Reader) -> Ending {
        let mut ending = Ending::ByItself;
        let is_cancel = matches!(self.plan.fault, Fault::Signal(..) | Fault::Repeat(..) | Fault::StallReader);
        let (began, mut cancelled) = (Instant::now(), is_cancel.then(Instant::now));
        // Once the front has been killed, the keeper and the engine have the engine's name.
        let is_running = || {
            run.top.is_alive()
                || self
                    .lab
                    .processes()
                    .iter()
                    .any(|process| process.name == self.lab.engine.name() || process.name == "tfleash")
        };
        while is_running() {
            if began.elapsed() > BOUND {
                return Ending::Never;
            }
            if cancelled.is_none() && self.lab.path("work/stuck").exists() {
                run.signal(SIGTERM);
                cancelled = Some(Instant::now());
            }
            if cancelled.is_some_and(|at| at.elapsed() > HOST_KILLS_AFTER) {
                run.signal(SIGKILL);
                ending = Ending::Killed;
            }
            reader.read_for(Duration::from_millis(30));
        }
        // Nothing reaps for the other two, so what is merely on its way out gets a moment.
        reader.read_for(Duration::from_millis(if self.subject == Subject::Tfleash { 1 } else { 500 }));
        ending
    }

    fn state_losses(&self, backend: Option<&Backend>, log: &str) -> Vec<&'static str> {
        let (state, is_locked) = match backend {
            Some(backend) => (Some(backend.state()).filter(|state| !state.is_empty()), backend.is_locked()),
            // A local lock is the kernel's, and goes with its process.
            None => (std::fs::read(self.lab.path("work/terraform.tfstate")).ok(), false),
        };
        let has_finished = log.contains(FINISHED);
        // The engine makes an empty file when it locks, which stands for no state.
        let state = state.filter(|state| has_finished || !state.is_empty());
        let parses = state.as_ref().is_none_or(|state| serde_json::from_slice::<Value>(state).is_ok());
        let has_it =
            parses && state.is_some_and(|state| Backend::resources_in(&state).contains(&"time_static.done".to_owned()));
        that_hold([
            ("the state does not parse", !parses),
            ("a finished resource is not in state", has_finished && !has_it),
            ("the lock is held", is_locked),
        ])
    }
}

fn that_hold(checks: impl IntoIterator<Item = (&'static str, bool)>) -> Vec<&'static str> {
    checks.into_iter().filter(|check| check.1).map(|check| check.0).collect()
}

/// The reader of the job's stdout.
struct Reader {
    pipe: Option<PipeReader>,
    writer: PipeWriter,
    is_stalled: bool,
    bytes: Vec<u8>,
}

impl Reader {
    fn read_for(&mut self, length: Duration) {
        let (began, mut buffer) = (Instant::now(), [0; 65536]);
        while let Some(left) = length.checked_sub(began.elapsed()) {
            match self.pipe.as_mut().filter(|pipe| !self.is_stalled && is_ready(pipe, PollFlags::POLLIN)) {
                Some(pipe) => {
                    let count = pipe.read(&mut buffer).unwrap();
                    self.bytes.extend(&buffer[..count]);
                }
                None => sleep(left.min(Duration::from_millis(3))),
            }
        }
    }

    /// The jobs write little, so the pipe is filled for them.
    fn stall(&mut self) {
        self.is_stalled = true;
        let nonblocking =
            std::os::unix::fs::OpenOptionsExt::custom_flags(std::fs::File::options().write(true), libc::O_NONBLOCK)
                .clone();
        let mut filler =
            nonblocking.open(format!("/proc/self/fd/{}", std::os::fd::AsRawFd::as_raw_fd(&self.writer))).unwrap();
        while filler.write(b"\n").is_ok() {}
    }

    fn text(&self) -> String {
        String::from_utf8_lossy(&self.bytes).into_owned()
    }
}

fn is_ready(fd: &impl AsFd, events: PollFlags) -> bool {
    poll(&mut [PollFd::new(fd.as_fd(), events)], 0u8) == Ok(1)
}
