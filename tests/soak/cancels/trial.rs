//! One run of the soak: start a job, hit it with its fault, play the host, and look at what is left.

use std::collections::{BTreeMap, BTreeSet};
use std::io::PipeReader;
use std::sync::Mutex;
use std::time::{Duration, Instant};

use super::fault::Fault;
use super::harm::Harm;
use super::launch::{self, Subject};
use super::marks::{self, FIRST, LAST, Marks};
use super::plan::{Cue, Moment, Plan, Wrap};
use super::reader::Reader;
use super::stacks::Stack;
use crate::support::*;

/// As a host would, the soak kills the top process of a cancelled job that has done nothing for this many seconds.
const HOST_KILLS_AFTER: f64 = 10.0;
/// A run that has done nothing for this long will never end.
const BOUND: f64 = 30.0;
/// The same two for a run that is known to hang: one without tfleash, whose provider is stuck or whose reader is.
const HOPELESS: (f64, f64) = (3.0, 4.0);

const TICK: Duration = Duration::from_millis(10);

/// What one run did, before any comparison.
pub struct Outcome {
    pub harms: BTreeSet<Harm>,
    pub has_landed: bool,
    /// Whether one was running when the fault came. Only a composed job is looked at.
    pub met_an_engine: bool,
    pub met_tfleash: bool,
    pub has_finished_a_resource: bool,
    pub marks: Marks,
    /// On the marks' clock: when the fault came, and when it came again.
    pub hits: Vec<f64>,
    /// Whether the engine's last words got to the reader. `None` if none were due.
    pub has_last_words: Option<bool>,
    pub script: String,
    pub log: String,
}

pub struct Trial<'a> {
    pub plan: &'a Plan,
    subject: Subject,
    pub lab: &'a Lab,
    /// Where the bystanders live, out of the fault's reach.
    outside: &'a Lab,
}

pub fn run(plan: &Plan, subject: Subject) -> Outcome {
    let [lab, outside] = &[(); 2].map(|()| Lab::new(Engine::real(&plan.engine)));
    Trial { plan, subject, lab, outside }.run()
}

impl Trial<'_> {
    fn run(&self) -> Outcome {
        let (plan, lab) = (self.plan, self.lab);
        let (cue, delay) = match plan.moment {
            Moment::Share(share) => (Cue::Start, self.usual_length().mul_f64(share)),
            Moment::After(cue, delay) => (cue, delay),
        };
        let stacks = Stack::prepare_all(plan, lab);
        let (bystander, _its_stderr) = self.bystander();
        let (run, mut reader, script) = self.start();
        self.wait_for(cue, &run, &mut reader);
        reader.read_for(delay);
        let met = if plan.is_direct { Vec::new() } else { lab.processes() };
        let [met_an_engine, met_tfleash] =
            [&lab.engine.path, &tfleash()].map(|program| met.iter().any(|process| process.runs(program)));
        let mut hits = vec![marks::now()];
        let inflicted = plan.fault.inflict(self, &run, &mut reader);
        hits.extend(matches!(plan.fault, Fault::Repeat(..) | Fault::StallReader).then(marks::now));
        let mut harms = self.see_out(&run, &mut reader);

        let left = self.leftovers(&mut reader);
        let (output, marks) = (reader.text() + &run.text(), Marks::read(lab));
        let status = (!run.top.is_alive()).then(|| run.wait().status);
        let has_succeeded = status.is_some_and(|status| status.success());
        let is_cut_short = |stack: &Stack| marks.has_created(stack.dir, FIRST) && !marks.has_created(stack.dir, LAST);
        let is_wrapped_job = self.is_wrapped() && plan.wrap == Wrap::AroundTheJob;
        let cache = lab.path("cache");
        harms.extend(Harm::that_hold([
            (Harm::ProcessLeft, !left.is_empty()),
            (Harm::BystanderHarmed, !bystander.top.is_alive() || !lab.path("bystander").exists()),
            (Harm::OtherInitFailed, inflicted.other_inits.into_iter().any(|other| !other.wait().status.success())),
            (Harm::CacheEntryBroken, !packages_in(&cache).iter().all(|package| is_whole(&cache, package))),
            (Harm::FailedUnprovoked, plan.fault.is_harmless() && !plan.is_stuck() && !has_succeeded),
            (
                Harm::SucceededThoughCut,
                is_wrapped_job && plan.fault.is_cancel() && has_succeeded && stacks.iter().any(is_cut_short),
            ),
        ]));
        let finished = |stack: &Stack| -> Vec<&str> {
            let is_logged = |address| plan.is_direct && output.contains(&format!("{address}: Creation complete"));
            [FIRST, LAST].into_iter().filter(|&it| is_logged(it) || marks.has_created(stack.dir, it)).collect()
        };
        harms.extend(stacks.iter().flat_map(|stack| self.state_harms(stack, &finished(stack))));

        let has_finished_a_resource = stacks.iter().any(|stack| !finished(stack).is_empty());
        let has_last_words = (has_finished_a_resource && reader.is_reading()).then(|| has_last_words(&output));
        let status = status.map_or("still running".to_owned(), |status| status.to_string());
        let log =
            format!("{output}\n{}{}{status}; left: {left:?}\n", lab.read("report.jsonl"), marks.describe(hits[0]));
        let has_landed = inflicted.has_landed;
        Outcome {
            harms,
            has_landed,
            met_an_engine,
            met_tfleash,
            has_finished_a_resource,
            marks,
            hits,
            has_last_words,
            script,
            log,
        }
    }

    pub fn is_wrapped(&self) -> bool {
        self.subject == Subject::Tfleash
    }

    /// `tfleash -- CMD` promises a script what it would get from a host that signals its whole group.
    pub fn is_reference_for_a_script(&self) -> bool {
        !self.is_wrapped() && self.plan.wrap == Wrap::AroundTheJob
    }

    fn start(&self) -> (Run, Reader, String) {
        let (cmd, script) = launch::command(self.plan, self.subject, self.lab);
        let (run, reader) = if self.plan.has_terminal { Reader::at_a_terminal(cmd) } else { Reader::on_a_pipe(cmd) };
        (run, reader, script)
    }

    pub fn start_other_init(&self, dir: &str) -> Run {
        self.outside.module("slow", dir);
        let init = self.subject.engine(self.outside, "init").dir(dir);
        init.env("TF_CLI_CONFIG_FILE", self.lab.path("config.tfrc")).spawn()
    }

    /// Measured once for each engine and job, on a bare run with no fault.
    fn usual_length(&self) -> Duration {
        static KNOWN: Mutex<BTreeMap<String, Duration>> = Mutex::new(BTreeMap::new());
        let key = format!("{} {:?}", self.plan.engine, self.plan.job);
        let known = KNOWN.lock().unwrap().get(&key).copied();
        known.unwrap_or_else(|| {
            let lab = &Lab::new(self.lab.engine.clone());
            let rehearsal = Trial { lab, subject: Subject::Bare, ..*self };
            let _stacks = Stack::prepare_all(self.plan, lab);
            let ((run, mut reader, _), began) = (rehearsal.start(), Instant::now());
            while run.top.is_alive() && !rehearsal.has_got_stuck() {
                reader.read_for(TICK);
            }
            let length = began.elapsed().mul_f64(if self.plan.is_stuck() { 1.5 } else { 1.0 });
            *KNOWN.lock().unwrap().entry(key).or_insert(length)
        })
    }

    fn has_got_stuck(&self) -> bool {
        self.lab.path("work/stuck").exists()
    }

    /// Another run's provider, and a link to its package as its directory has. It runs from the cache, if there is one.
    fn bystander(&self) -> (Run, PipeReader) {
        let root = if self.plan.needs_cache() { self.lab.path("cache") } else { tools().join("unpacked") };
        let package = root.join(packages_in(&root).iter().find(|package| package.starts_with(TIME)).unwrap());
        let binary =
            self.lab.link(&package, "bystander").canonicalize().unwrap().join("terraform-provider-time_v0.14.0");
        let (reader, writer) = std::io::pipe().unwrap();
        let cookie = "TF_PLUGIN_MAGIC_COOKIE=d602bf8f470bc67ca7faa0386276bbdd4330efaf76d1a219cb4d6991ca9872b2";
        (self.outside.cmd(binary).envs(cookie).stream(2, writer).spawn().wait_for("|grpc"), reader)
    }

    /// Gives up if the job ends or hangs first, which `see_out` and the coverage then show.
    fn wait_for(&self, cue: Cue, run: &Run, reader: &mut Reader) {
        let has_created = |address| Marks::read(self.lab).created().any(|name| name.ends_with(address));
        let has_come = || match cue {
            Cue::Start => true,
            Cue::FirstResource => has_created(FIRST),
            Cue::LastResource => has_created(LAST),
            Cue::Stuck => self.has_got_stuck(),
        };
        let began = marks::now();
        while !has_come() && run.top.is_alive() && marks::now() < began + BOUND {
            reader.read_for(TICK);
        }
    }

    /// Plays the host until the run is over.
    fn see_out(&self, run: &Run, reader: &mut Reader) -> BTreeSet<Harm> {
        let (mut harms, began) = (BTreeSet::new(), marks::now());
        let mut cancelled = self.plan.fault.is_cancel().then_some(began);
        // A killed tfleash cannot stay for its engine.
        let must_stay =
            self.is_wrapped() && self.plan.has_tfleash_on_top() && !matches!(self.plan.fault, Fault::Kill(_));
        // The process table is read only when this one has ended, or has turned into debris by an `exec`.
        let mut watched = run.top.clone();
        loop {
            if !watched.is_alive() || !run.top.is_alive() && Proc::of(watched.pid).as_ref().is_some_and(is_debris) {
                // Two looks, as one can fall between a process that ends and the child that it has just started.
                let processes = [self.lab.processes(), self.lab.processes()].concat();
                if must_stay && processes.iter().any(|process| process.runs(&self.lab.engine.path)) {
                    harms.extend((!harms.contains(&Harm::KilledByHost)).then_some(Harm::EndedBeforeEngine));
                }
                let Some(next) = processes.into_iter().find(|process| !is_debris(process)) else { return harms };
                watched = next;
            }
            if cancelled.is_none() && self.has_got_stuck() {
                run.signal(SIGTERM);
                cancelled = Some(marks::now());
            }
            let is_hopeless = !self.is_wrapped() && (self.has_got_stuck() || self.plan.stalls_for_good());
            let (kills_after, bound) = if is_hopeless { HOPELESS } else { (HOST_KILLS_AFTER, BOUND) };
            let idle = marks::now() - cancelled.unwrap_or(began).max(Marks::read(self.lab).latest().unwrap_or(began));
            if idle > bound {
                harms.insert(Harm::NeverEnded);
                return harms;
            }
            if cancelled.is_some() && idle > kills_after && run.top.is_alive() {
                run.signal(SIGKILL);
                harms.insert(Harm::KilledByHost);
            }
            reader.read_for(3 * TICK);
        }
    }

    fn leftovers(&self, reader: &mut Reader) -> Vec<Proc> {
        // What is merely on its way out gets a moment, unless tfleash alone was in charge of it.
        let moment = match (self.plan.is_direct, self.is_wrapped()) {
            (true, true) => Duration::ZERO,
            (true, false) => Duration::from_millis(500),
            (false, _) => Duration::from_millis(1500),
        };
        let began = Instant::now();
        loop {
            let left = self.lab.processes();
            if left.is_empty() || began.elapsed() >= moment {
                reader.read_for(Duration::ZERO);
                return left;
            }
            reader.read_for(25 * TICK);
        }
    }

    fn state_harms(&self, stack: &Stack, finished: &[&str]) -> Vec<Harm> {
        let resources = stack.resources(self.lab);
        let has = |address: &&str| resources.iter().flatten().any(|it| it == address);
        Harm::that_hold([
            (Harm::StateBroken, resources.is_none()),
            (Harm::ResourceLost, !finished.iter().all(has)),
            (Harm::LockHeld, stack.is_locked()),
        ])
    }
}

/// Each apply that has begun to create ends with one of these two. A later stack's do not stand in for an earlier's.
fn has_last_words(output: &str) -> bool {
    let count = |words: &str| output.matches(words).count();
    count("Apply complete!") + count("Error: ") >= count(&format!("{FIRST}: Creating...")).max(1)
}

/// A provider or the program of one. Any other process means that the job is still going on.
fn is_debris(process: &Proc) -> bool {
    process.is_provider() || matches!(&*process.name, "sh" | "sleep")
}
