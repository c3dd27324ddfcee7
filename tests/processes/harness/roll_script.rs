//! Runs `deploy/roll-workers` with the stand-ins in `hosts/` for ssh and systemctl. The test plays systemd.

use std::path::Path;
use std::{env, fs};

use super::cluster::Cluster;
use super::releases::Build;
use super::wait::until;
use shardwright::testbed::Exit;

const ROOT: &str = env!("CARGO_MANIFEST_DIR");

impl Cluster {
    /// Gives each of these hosts the unit that rolls restart.
    pub fn install_units(&self, hosts: &[&str]) {
        for host in hosts {
            self.write(&format!("{host}.worker"), "");
        }
    }

    /// Starts the script as the process `name`.
    pub fn start_roll(&self, name: &str, timeout: &str, targets: &[&str]) {
        self.start_roll_with(name, timeout, "", targets);
    }

    /// The same, with `MIN_READY`.
    pub fn start_roll_with(&self, name: &str, timeout: &str, min_ready: &str, targets: &[&str]) {
        let mut command = self.client_command(&Path::new(ROOT).join("deploy/roll-workers"));
        let binaries = Build::This.path().parent().unwrap().display();
        let path = env::var("PATH").unwrap();
        let path = format!("{ROOT}/tests/processes/harness/hosts:{binaries}:{path}");
        command
            .env("PATH", path)
            .env("TIMEOUT", timeout)
            .env("MIN_READY", min_ready);
        command.env_remove("SYSTEMCTL").arg("worker").args(targets);
        self.spawn(name, command);
    }

    /// Calls `restart` with the host of each `systemctl restart`, until these rolls have exited.
    pub fn serve_rolls(&self, names: &[&str], mut restart: impl FnMut(&str)) -> Vec<Exit> {
        let request = || {
            let mut files = fs::read_dir(self.path("")).unwrap().flatten();
            files.find_map(|file| {
                let name = file.file_name().into_string().ok()?;
                let (host, _) = name.strip_prefix("restart.")?.split_once('.')?;
                Some((host.to_owned(), file.path()))
            })
        };
        let have_ended = || names.iter().all(|name| self.exit(name).is_some());
        while !have_ended() {
            until("a restart, or the end of the rolls", || {
                request().is_some() || have_ended()
            });
            if let Some((host, file)) = request() {
                restart(&host);
                fs::remove_file(file).unwrap();
            }
        }
        names.iter().filter_map(|name| self.exit(name)).collect()
    }
}
