//! A PostgreSQL server on loopback, whose user `admin` needs no password.

use super::*;

pub struct Postgres {
    port: u16,
    _lab: Lab,
}

impl Postgres {
    pub fn start() -> Self {
        // It refuses to run as root.
        const AS_A_USER: [&str; 3] = ["unshare", "--map-user=1000", "--map-group=1000"];
        let lab = Lab::new(Engine::stand_in());
        let port = std::net::TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
        lab.cmd(tool("initdb")).args(["-D", "data", "-U", "admin", "-A", "trust", "--no-sync"]).under(AS_A_USER).ok();
        let server =
            lab.cmd(tool("postgres")).args(["-D", "data", "-F", "-h", "127.0.0.1", "-k", "", "-p", &port.to_string()]);
        server.under(AS_A_USER).spawn().wait_for("ready to accept connections");
        Self { port, _lab: lab }
    }

    /// For `Cmd::envs`.
    pub fn envs(&self) -> String {
        format!("PGHOST=127.0.0.1 PGPORT={}", self.port)
    }
}
