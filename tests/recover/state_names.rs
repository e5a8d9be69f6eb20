//! Two runs have the same state when the backend keeps it in the same place, however each of them gets there.

use crate::cancel::status_and_stop::journals;
use crate::support::*;

cases! {
    Every: a_cluster_is_known_by_its_server;
}

/// The digest in the name of an apply's journal, while the apply waits to be approved.
fn state_name(lab: &Lab, env: &str) -> String {
    lab.bare("init -reconfigure").envs(env).ok();
    let (answer, keyboard) = std::io::pipe().unwrap();
    let run = lab.wrapped("apply -no-color").envs(env).stream(0, answer).spawn().wait_for("Enter a value");
    let [journal] = journals(lab).try_into().unwrap();
    drop(keyboard);
    run.wait().expect(1);
    journal.to_str().unwrap().rsplit('.').nth(1).unwrap().to_owned()
}

fn a_cluster_is_known_by_its_server(lab: &Lab) {
    let api = Api::shared();
    let (name, env) = api.connect(lab, "pod");
    std::fs::remove_dir_all(lab.path("work")).unwrap();
    let backend = format!("terraform {{\n backend \"kubernetes\" {{\n secret_suffix = \"{name}-state\"\n }}\n}}\n");
    lab.write("work/main.tf", backend + "output \"pending\" { value = 1 }\n");
    let view = lab.cmd(tool("kubectl")).args(["config", "view", "--raw", "-o", "json"]);
    let original = view.env("KUBECONFIG", lab.path("kubeconfig")).ok().json();
    let server = original["clusters"][0]["cluster"]["server"].as_str().unwrap();
    let token = &original["users"][0]["user"]["token"];
    let first = state_name(lab, &env);

    // The context, the cluster and the user have other names, and a program supplies the token.
    let version = "client.authentication.k8s.io/v1beta1";
    let credential = json!({"apiVersion": version, "kind": "ExecCredential", "status": {"token": token}});
    let exec = json!({"apiVersion": version, "command": "echo", "args": [credential.to_string()]});
    let write_kubeconfig = |server: &str| {
        let config = json!({
            "apiVersion": "v1", "kind": "Config", "current-context": "job",
            "contexts": [{"name": "job", "context": {"cluster": "target", "user": "robot"}}],
            "clusters": [{"name": "target", "cluster": {"server": server, "insecure-skip-tls-verify": true}}],
            "users": [{"name": "robot", "user": {"exec": exec}}],
        });
        // Terraform 1.15 does not take this from the kubeconfig.
        format!("KUBE_INSECURE=true KUBE_CONFIG_PATH={}", lab.write("job.json", config.to_string()).display())
    };
    assert_eq!(state_name(lab, &write_kubeconfig(server)), first);

    // The same server under another name stands in for a second cluster.
    assert_ne!(state_name(lab, &write_kubeconfig(&server.replace("127.0.0.1", "localhost"))), first);

    // Later engines reject the backend's `exec` block here, for want of an `interactiveMode` that it cannot set.
    if !lab.engine.is_old() {
        return;
    }
    // With `host`, the backend's own `exec` block makes no difference either.
    let direct = format!("KUBE_HOST={server} {}", write_kubeconfig(server));
    let without_block = state_name(lab, &direct);
    let block = format!("exec {{\n api_version = {version:?}\n command = \"echo\"\n args = {}\n }}\n", exec["args"]);
    lab.write("work/main.tf", lab.read("work/main.tf").replace("secret_suffix", &(block + "secret_suffix")));
    assert_eq!(state_name(lab, &direct), without_block);
}
