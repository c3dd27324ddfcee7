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
        let mut command = self.client_command(&Path::new(ROOT).join("deploy/roll-workers"));
        let binaries = Build::This.path().parent().unwrap().display();
        let path = env::var("PATH").unwrap();
        let path = format!("{ROOT}/tests/processes/harness/hosts:{binaries}:{path}");
        command.env("PATH", path).env("TIMEOUT", timeout);
        command.env_remove("SYSTEMCTL").arg("worker").args(targets);
        self.spawn(name, command);
    }

    /// Calls `restart` with the host of each `systemctl restart`, until these rolls have exited.
    pub fn serve_rolls(&self, names: &[&str], mut restart: impl FnMut(&str)) -> Vec<Exit> {
        until("the rolls to end", || {
            for file in fs::read_dir(self.path("")).unwrap().flatten() {
                let name = file.file_name().into_string().unwrap();
                if let ["restart", host, _] = Vec::from_iter(name.split('.'))[..] {
                    restart(host);
                    fs::remove_file(file.path()).unwrap();
                }
            }
            names.iter().all(|name| self.exit(name).is_some())
        });
        names.iter().filter_map(|name| self.exit(name)).collect()
    }
}
