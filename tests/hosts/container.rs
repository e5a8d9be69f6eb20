//! The static binary as the entrypoint of a real container, built by buildah and run by runc.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use crate::cancel::signals::{assert_one_graceful_stop, mid_apply};
use crate::packaging::shipping::static_binary;
use crate::support::*;

cases! {
    One: the_image_runs_with_nothing_else_in_it, a_stop_mid_apply_saves_state_and_unlocks,
        a_script_is_supervised_on_a_read_only_root, a_budget_ends_a_stuck_run_with_state_saved,
        tfleash_says_when_it_has_nowhere_for_its_links;
    One, Waits: a_pending_pod_is_in_state_under_the_default_profile;
}

const USERS_DOCKERFILE: &str = r#"
FROM scratch
COPY --from=localhost/tfleash /tfleash /opt/bin/tfleash
ENTRYPOINT ["/opt/bin/tfleash"]
"#;

/// A container with a read-only root. Its images and runc's records of it are all in the lab.
struct Container<'a> {
    lab: &'a Lab,
    /// runc names a cgroup after it, so no other container on the machine may have it.
    id: String,
    spec: Value,
}

impl<'a> Container<'a> {
    /// Of the image that the project's Dockerfile builds.
    fn of_own_image(lab: &'a Lab) -> Self {
        Self::build_own_image(lab);
        Self::of(lab, "localhost/tfleash")
    }

    /// Of an image that copies the binary from that one. The engine, a shell and the module are mounted into it.
    fn of_users_image(lab: &'a Lab) -> Self {
        Self::build_own_image(lab);
        lab.write("image/Dockerfile", USERS_DOCKERFILE);
        buildah(lab, "build --pull-never --tag localhost/user").args([lab.path("image")]).ok();
        let mut container = Self::of(lab, "localhost/user");
        let system = ["/usr", "/bin", "/lib", "/lib64"].map(PathBuf::from);
        for dir in system.into_iter().filter(|dir| dir.exists()).chain([tools().canonicalize().unwrap()]) {
            container.bind(&dir, "ro");
        }
        container.bind(&lab.path("config.tfrc"), "ro");
        container.bind(&lab.write("report.jsonl", ""), "rw");
        container.bind(&lab.path("work"), "rw");
        // The engine needs somewhere for its providers' sockets.
        container.bind(&lab.path("tmp"), "rw");

        // The lab's variables, but the engine is found on PATH, as in a user's image.
        let settings = lab.cmd("").unset("TFLEASH_BINARY").command();
        for (name, value) in settings.get_envs().filter(|(name, _)| *name != "PATH") {
            container.env(&format!("{}={}", name.display(), value.unwrap().display()));
        }
        let engine = lab.engine.path.canonicalize().unwrap();
        container.env(&format!("PATH={}:/usr/bin:/bin", engine.parent().unwrap().display()));
        container.spec["process"]["cwd"] = json!(lab.path("work"));
        container
    }

    fn build_own_image(lab: &Lab) {
        if !nix::unistd::geteuid().is_root() {
            skip("running a container needs root");
        }
        static_binary();
        buildah(lab, "build --pull-never --tag localhost/tfleash").args([repo()]).ok();
    }

    fn of(lab: &'a Lab, image: &str) -> Self {
        buildah(lab, "from --pull-never --name unpacked").args([image]).ok();
        let root = buildah(lab, "mount unpacked").ok().out();
        let image = buildah(lab, "inspect --type image").args([image]).ok().json();
        // It has no capabilities, and shares the test's network, where the backend listens on loopback.
        let spec = json!({
            "ociVersion": "1.0.2",
            "root": {"path": root.trim_end(), "readonly": true},
            "process": {
                "args": image["OCIv1"]["config"]["Entrypoint"],
                "cwd": "/",
                "env": [],
                "user": {"uid": 0, "gid": 0},
                "capabilities": {},
                "noNewPrivileges": true,
            },
            "mounts": [
                {"destination": "/proc", "type": "proc", "source": "proc"},
                {"destination": "/dev", "type": "tmpfs", "source": "tmpfs", "options": ["mode=755"]},
            ],
            "linux": {"namespaces": [{"type": "pid"}, {"type": "mount"}, {"type": "ipc"}, {"type": "uts"}]},
        });
        Self { lab, id: format!("tfleash-{}", lab.path("").file_name().unwrap().display()), spec }
    }

    fn add(&mut self, list: &str, item: Value) {
        self.spec.pointer_mut(list).unwrap().as_array_mut().unwrap().push(item);
    }

    fn env(&mut self, pair: &str) {
        self.add("/process/env", json!(pair));
    }

    fn bind(&mut self, path: &Path, mode: &str) {
        self.add("/mounts", json!({"destination": path, "type": "bind", "source": path, "options": ["rbind", mode]}));
    }

    /// As under Kubernetes' "restricted" standard: not root, and with a seccomp profile like containerd's default.
    /// That lists what it allows. These are the calls on other processes and on the kernel that it leaves out.
    fn restrict(&mut self, user: u32) {
        let refused = "pidfd_getfd kcmp process_madvise bpf perf_event_open userfaultfd setns unshare mount keyctl";
        let rule = json!({"names": refused.split(' ').collect::<Vec<_>>(), "action": "SCMP_ACT_ERRNO"});
        self.spec["linux"]["seccomp"] = json!({"defaultAction": "SCMP_ACT_ALLOW", "syscalls": [rule]});
        self.spec["process"]["user"] = json!({"uid": user, "gid": user});
        fs::set_permissions(self.lab.path("report.jsonl"), fs::Permissions::from_mode(0o666)).unwrap();
    }

    fn runc(&self, args: &[&str]) -> Cmd<'a> {
        self.lab.cmd(tool("runc")).args(["--root"]).args([self.lab.path("runc")]).args(args)
    }

    /// With `args` after the image's entrypoint.
    fn start(&mut self, args: &[&str]) -> Cmd<'a> {
        args.iter().for_each(|arg| self.add("/process/args", json!(arg)));
        self.lab.write("bundle/config.json", self.spec.to_string());
        self.runc(&["run", "--bundle", "../bundle", &self.id])
    }

    /// What `docker stop` and the kubelet begin with: SIGTERM, to PID 1 alone.
    fn stop(&self) {
        let pid = self.runc(&["state", &self.id]).ok().json()["pid"].clone();
        assert_has(&fs::read_to_string(format!("/proc/{pid}/status")).unwrap(), "Name:\ttfleash\n");
        self.runc(&["kill", &self.id, "TERM"]).ok();
    }
}

impl Drop for Container<'_> {
    fn drop(&mut self) {
        // A test that failed has left the container and its cgroup.
        if self.lab.path("runc").join(&self.id).exists() {
            let _ = self.runc(&["delete", "--force", &self.id]).command().output();
        }
    }
}

fn buildah<'a>(lab: &'a Lab, args: &str) -> Cmd<'a> {
    let storage = ["--root".into(), lab.path("storage"), "--runroot".into(), lab.path("storage-run")];
    lab.cmd(tool("buildah")).args(["--storage-driver", "vfs"]).args(storage).args(args.split(' '))
}

/// There is no libc in it, so this also shows that the binary is static.
fn the_image_runs_with_nothing_else_in_it(lab: &Lab) {
    let mut container = Container::of_own_image(lab);
    let root = Path::new(container.spec["root"]["path"].as_str().unwrap());
    let mut files: Vec<_> = root.read_dir().unwrap().map(|entry| entry.unwrap().file_name()).collect();
    files.sort();
    assert_eq!(files, ["LICENSE-APACHE", "LICENSE-MIT", "NOTICES", "tfleash"]);
    let version = container.start(&["self", "--version"]).ok().out();
    assert_eq!(version, concat!("tfleash ", env!("CARGO_PKG_VERSION"), "\n"));
}

fn a_stop_mid_apply_saves_state_and_unlocks(lab: &Lab) {
    let mut container = Container::of_users_image(lab);
    let backend = lab.prepare("slow");
    let run = mid_apply(container.start(&["apply", "-auto-approve"]));
    assert!(backend.is_locked());
    container.stop();
    assert_one_graceful_stop(lab, &backend, &run.wait().expect(1).out());
}

/// The shell dies at once. Were PID 1 to follow it, the kernel would kill the engine with the lock held.
fn a_script_is_supervised_on_a_read_only_root(lab: &Lab) {
    let mut container = Container::of_users_image(lab);
    let backend = lab.prepare("slow");
    // TMPDIR is of no use for the links, so they go to /dev/shm, mounted as Docker mounts it.
    container.env("TMPDIR=/");
    let options = ["nosuid", "noexec", "nodev", "mode=1777"];
    container.add("/mounts", json!({"destination": "/dev/shm", "type": "tmpfs", "source": "shm", "options": options}));
    let name = lab.engine.name();
    let script = format!("touch /file; command -v {name}; TMPDIR=$LAB/tmp {name} apply -auto-approve; echo went on");
    let run = mid_apply(container.start(&["--", "sh", "-c", &script]));
    assert!(backend.is_locked());
    container.stop();

    let done = run.wait().expect(128 + SIGTERM as i32);
    assert_has(&done.err, "Read-only file system");
    assert!(done.out().starts_with("/dev/shm/tfleash-"), "{done:?}");
    assert_lacks(&done.out(), "went on");
    assert_one_graceful_stop(lab, &backend, &done.out());
}

fn a_budget_ends_a_stuck_run_with_state_saved(lab: &Lab) {
    let mut container = Container::of_users_image(lab);
    let backend = lab.prepare("stuck");
    container.env("TFLEASH_BUDGET=3s");
    let run = container.start(&["apply", "-auto-approve"]).spawn_until("stuck");
    container.stop();
    run.wait().expect(124);
    assert!(lab.steps().contains(&"kill_providers".to_owned()), "{}", lab.report());
    backend.assert_saved_and_unlocked();
    lab.assert_nothing_left();
}

fn tfleash_says_when_it_has_nowhere_for_its_links(lab: &Lab) {
    let mut container = Container::of_users_image(lab);
    container.env("TMPDIR=/");
    let done = container.start(&["--", "sh", "-c", "exit 7"]).run().expect(7);
    assert_has(&done.err, "cannot make the terraform and tofu links");
}

fn a_pending_pod_is_in_state_under_the_default_profile(lab: &Lab) {
    const USER: u32 = 60001;
    let api = Api::shared();
    let (name, env) = api.connect(lab, "pod");
    lab.open_to_others("kubernetes");
    lab.wrapped_as(USER, "init").ok();
    let mut container = Container::of_users_image(lab);
    container.restrict(USER);
    container.bind(&lab.path("kubeconfig"), "ro");
    env.split(' ').chain(["TFLEASH_GRACE=12s"]).for_each(|pair| container.env(pair));

    let script = format!(
        "grep -E '^(Uid|CapEff|Seccomp):' /proc/self/status; /opt/bin/tfleash self doctor; exec {} apply -auto-approve",
        lab.engine.name()
    );
    let run = container.start(&["--", "sh", "-c", &script]).spawn().wait_until("the pod", |_| api.has_pod(&name));
    container.stop();
    let done = run.wait().expect(124);
    for fact in ["Uid:\t60001", "CapEff:\t0000000000000000", "Seccomp:\t2", "permitted, by ptrace"] {
        assert_has(&done.out(), fact);
    }
    assert_lacks(&done.out(), "SYS_PTRACE");
    assert_has(&done.err, "ended after disconnecting the providers");
    let state = lab.read("work/terraform.tfstate");
    assert!(state.contains(&name) && state.contains("tainted"), "{done:?}");

    let again = lab.wrapped_as(USER, "apply -auto-approve -no-color -var patience=1s").envs(&env).run().expect(1);
    assert_has(&again.out(), "is tainted, so ");
    assert_lacks(&again.err, "already exists");
}
