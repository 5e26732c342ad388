//! A user at a shell, whose context names a test's namespace, and what that user has seen.

use std::{
    path::{Path, PathBuf},
    process::Stdio,
};

use regex_lite::Regex;
use serde_json::Value;
use tokio::{io::AsyncWriteExt, process::Command};

use super::{Cluster, World, yaml};

pub struct Ran {
    pub code: i32,
    pub stdout: String,
    pub stderr: String,
}

pub struct Shell {
    /// The working folder. It holds the kubeconfig.
    pub folder: PathBuf,
    namespace: String,
    seen: String,
}

impl Shell {
    pub fn of(world: &World) -> Self {
        Self::at(&world.cluster, &world.namespace)
    }

    pub fn at(cluster: &Cluster, namespace: &str) -> Self {
        let mut config = yaml(&std::fs::read_to_string(&cluster.kubeconfig).unwrap());
        config["contexts"][0]["context"]["namespace"] = namespace.into();
        let folder = cluster.kubeconfig.with_file_name(namespace);
        std::fs::create_dir_all(&folder).unwrap();
        std::os::unix::fs::symlink(concat!(env!("CARGO_MANIFEST_DIR"), "/examples"), folder.join("examples")).unwrap();
        let shell = Self { folder, namespace: namespace.to_owned(), seen: String::new() };
        shell.write("kubeconfig", config.to_string());
        shell
    }

    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) {
        std::fs::write(self.folder.join(name), content).unwrap();
    }

    pub fn edit_kubeconfig(&self, edit: impl FnOnce(&mut Value)) {
        let mut config = yaml(&std::fs::read_to_string(self.folder.join("kubeconfig")).unwrap());
        edit(&mut config);
        self.write("kubeconfig", config.to_string());
    }

    pub fn reach(&self, server: &str) {
        self.edit_kubeconfig(|config| config["clusters"][0]["cluster"]["server"] = server.into());
    }

    /// It has nothing in its environment that could lead it to another cluster.
    pub fn command(&self, line: &str) -> Command {
        let binaries = Path::new(env!("CARGO_BIN_EXE_redrive")).parent().unwrap().display();
        let mut command = Command::new("sh");
        command.args(["-c", line]).current_dir(&self.folder).env_clear().kill_on_drop(true);
        command.env("PATH", format!("{binaries}:{}", std::env::var("PATH").unwrap()));
        command.env("KUBECONFIG", "kubeconfig").env("HOME", &self.folder).env("RUST_BACKTRACE", "1");
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        command
    }

    /// Runs it off the record.
    pub async fn quietly(&self, line: &str) -> Ran {
        let mut child = self.command(line).spawn().unwrap();
        child.stdin.take().unwrap().shutdown().await.unwrap();
        let (output, text) = (child.wait_with_output().await.unwrap(), |bytes| String::from_utf8(bytes).unwrap());
        Ran { code: output.status.code().unwrap(), stdout: text(output.stdout), stderr: text(output.stderr) }
    }

    pub async fn run(&mut self, line: &str) -> Ran {
        let ran = self.quietly(line).await;
        self.seen += &format!("$ {line}\n{}", ran.stdout);
        self.seen.extend(ran.stderr.lines().map(|line| format!("[stderr] {line}\n")));
        self.seen += &if ran.code == 0 { "\n".to_owned() } else { format!("[exit {}]\n\n", ran.code) };
        ran
    }

    pub async fn json(&self, line: &str) -> Value {
        let ran = self.quietly(&format!("{line} -o json")).await;
        serde_json::from_str(&ran.stdout).unwrap_or_else(|error| panic!("{error}: {}{}", ran.stdout, ran.stderr))
    }

    /// Runs the first command with this word in it that an earlier one has offered.
    pub async fn paste(&mut self, offer: &Ran, word: &str) -> Ran {
        let lines = offer.stdout.lines().filter_map(|line| Some(&line[line.find(&format!("redrive {word} "))?..]));
        self.run(Vec::from_iter(lines).first().expect("no such command was offered")).await
    }

    /// All that was run and printed, without what differs from one test run to the next.
    pub fn transcript(&self) -> String {
        let masks = [
            (r" +\d+(ms|s)\b( ?) *", " [time]$2"),
            (r" in \d+m\b", " in [time]"),
            (r"\d{4}-\d\d-\d\dT[\d:.]+Z", "[moment]"),
            (r"127\.0\.0\.1:\d+", "[address]"),
            (r"sent-[0-9a-f]{16}", "sent-[random]"),
            (r"-retry-[0-9a-f]{8}", "-retry-[hash]"),
            (r"\b(greet|broken)-[a-z0-9]{5}\b", "$1-[random]"),
        ];
        let mask = |text: String, (pattern, with)| Regex::new(pattern).unwrap().replace_all(&text, with).into_owned();
        masks.into_iter().fold(self.seen.replace(&self.namespace, "NS"), mask)
    }
}
